"""The private names of AutoGraph, and its conversions as data."""

import inspect
import sys
from typing import Annotated, Any

from .lookup import lazy_names

_AUTOGRAPH = "tensorflow.python.autograph."

Transpiler: Annotated[Any, _AUTOGRAPH + "impl.api:PyToTF"]
FunctionFactory: Annotated[Any, _AUTOGRAPH + "pyct.transpiler:_PythonFnFactory"]
load_source: Annotated[Any, _AUTOGRAPH + "pyct.loader:load_source"]
syntax_trees: Annotated[Any, _AUTOGRAPH + "pyct.ast_util"]
origins: Annotated[Any, _AUTOGRAPH + "pyct.origin_info"]
namespace_of: Annotated[Any, _AUTOGRAPH + "pyct.inspect_utils:getnamespace"]
autograph_directives: Annotated[Any, _AUTOGRAPH + "lang.directives"]
autograph_logs: Annotated[Any, _AUTOGRAPH + "utils.ag_logging:has_verbosity"]

conversions_of: Annotated[Any, "Transpiler", "_cache"]

_find = lazy_names(globals())


def gast_version() -> str:
    return str(getattr(sys.modules["gast"], "__version__", ""))


def factory_as_data(factory: Any) -> tuple[str, str, Any]:
    """A converted function's name and source, and where each of its lines came from."""
    with open(factory.module.__file__, encoding="utf-8") as file:
        source = file.read()
    return factory._name, source, [(at.lineno, x) for at, x in factory.source_map.items()]


def factory_from(transpiler: Any, function: Any, name: str, source: str, lines: Any) -> Any:
    origins, freevars = _find("origins"), function.__code__.co_freevars
    factory = _find("FunctionFactory")(name, freevars, transpiler.get_extra_locals())
    factory.module, path = _find("load_source")(source, True)
    (outer,) = filter(inspect.isfunction, vars(factory.module).values())
    factory._unbound_factory = outer()
    factory.source_map = {
        origins.LineLocation(path, line): origins.OriginInfo(origins.Location(*place), *rest)
        for line, (place, *rest) in lines
    }
    return factory
