"""Steps in where a plain function is called, by giving it other code for a while.

The function keeps its identity, signature, source and attributes. A stub holds the function's own
code among its constants and runs that by itself where the runtime is absent, so a function that is
pickled by value, or marshalled, still works in another process.
"""

import ast
import inspect
import sys
from types import CodeType, FunctionType, TracebackType

from ...process.ownership import package_of
from ..python import instrumented

_CODE = "<the function's own code>"
# The name of the plain function that a stub makes for each call.
COPY = "<a copy of a step>"
_STUB = """
def outer({cells}):
    def stub({parameters}):
        zentf_body = lambda: [{cells}]
        zentf_body = zentf_body.__class__(
            {code!r}, zentf_body.__globals__, {copy!r}, None, zentf_body.__closure__
        )
        zentf_hook = __import__("sys").modules.get({hook!r})
        if zentf_hook is None:
            return zentf_body(*[{positional}], **{{{keywords}}})
        try:
            return zentf_hook.enter(zentf_body, (*[{positional}],), {{{keywords}}})
        except:
            zentf_hook.hide_frames()
            raise
"""


def _signature(code: CodeType) -> dict[str, str]:
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    rest = [f"*{next(names)}"] if code.co_flags & inspect.CO_VARARGS else []
    others = [f"**{next(names)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    only = code.co_posonlyargcount
    parameters = [*positional[:only], *["/"] * bool(only), *positional[only:]]
    parameters += [*(rest or ["*"] * bool(keywords)), *keywords, *others]
    return {
        "parameters": ", ".join(parameters),
        "positional": ", ".join([*positional, *rest]),
        "keywords": ", ".join([*(f"{x!r}: {x}" for x in keywords), *others]),
    }


def stub_for(code: CodeType, hook: str) -> CodeType:
    """Code that passes each call to `enter` in the module `hook`, with the plain function."""
    cells = ", ".join(code.co_freevars)
    tree = ast.parse(
        _STUB.format(cells=cells, code=_CODE, copy=COPY, hook=hook, **_signature(code))
    )
    for node in (each for each in ast.walk(tree) if hasattr(each, "lineno")):
        vars(node).update(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
    stub = compile(tree, code.co_filename, "exec", dont_inherit=True)
    for _ in ("outer", "stub"):
        (stub,) = (each for each in stub.co_consts if type(each) is CodeType)
    names = {x: getattr(code, x) for x in ("co_name", "co_qualname") if hasattr(code, x)}
    stub = stub.replace(
        co_consts=tuple(code if each == _CODE else each for each in stub.co_consts),
        # A pickler looks here for the submodules that the function uses.
        co_names=(*stub.co_names, *code.co_names),
        co_firstlineno=code.co_firstlineno,
        **names,
    )
    instrumented.note_stub(stub, code)
    return stub


def key_of(function: FunctionType, code: CodeType) -> tuple[int, ...]:
    """Equal for a function and for the plain copy that its stub makes."""
    return id(code), id(function.__globals__), *map(id, function.__closure__ or ())


def hide_frames() -> None:
    """Takes the stub's frame and the runtime's out of the traceback that is on its way."""
    error, kept = sys.exc_info()[1], []
    assert error and error.__traceback__
    entry = error.__traceback__.tb_next
    while entry:
        kept += [entry] * (package_of(entry.tb_frame.f_code.co_filename) != "zentf_launch")
        entry = entry.tb_next
    rest: TracebackType | None = None
    for each in reversed(kept):
        rest = TracebackType(rest, each.tb_frame, each.tb_lasti, each.tb_lineno)
    error.__traceback__ = rest
