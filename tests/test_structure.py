"""The layout of the package: each folder has one job, and imports run one way."""

import ast
import re
from importlib.util import resolve_name

import pytest
from support import REPOSITORY

PACKAGE = REPOSITORY / "zentf_launch"
SOURCES = sorted(PACKAGE.rglob("*.py"))
# A folder, or a loose module, may import only from those before it.
LAYERS = """
    errors shared machine bootstrap kernels
    runtime.config runtime.events runtime.compat runtime.process runtime.state runtime.assumptions
    runtime.graph runtime.feeding runtime.engines runtime.reporting runtime.selection runtime.int8
    runtime.datasets runtime.safeguards runtime.targets runtime.tracer runtime.hooks
    runtime.shortcuts runtime.installer runtime
    table planning launching api bench doctor tuner cli enabling __main__
""".split()
IN_THE_USERS_PROCESS = {"shared", "bootstrap", "kernels", "runtime"}


def layer_of(module):
    """None for the package's own `__init__`, which only names the public interface."""
    parts = module.split(".")[1:]
    return next((x for x in (".".join(parts[:2]), "".join(parts[:1])) if x in LAYERS), None)


def imports_of(path):
    package = ".".join(path.relative_to(REPOSITORY).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def edges():
    for path in (each for each in SOURCES if each != PACKAGE / "__init__.py"):
        own = layer_of(".".join(path.relative_to(REPOSITORY).with_suffix("").parts))
        assert own and (own != "runtime" or path == PACKAGE / "runtime/__init__.py"), path
        for module in imports_of(path):
            if module.startswith("zentf_launch.") and (other := layer_of(module)):
                yield own, other, module


def test_imports_run_one_way():
    assert [x for x in edges() if LAYERS.index(x[1]) > LAYERS.index(x[0])] == []


def test_the_users_process_loads_nothing_of_the_launcher_but_its_readers_of_the_machine():
    inner = (x for x in edges() if x[0].partition(".")[0] in IN_THE_USERS_PROCESS)
    assert {x[1].partition(".")[0] for x in inner} - IN_THE_USERS_PROCESS == {"machine"}


@pytest.mark.parametrize(
    "folder", sorted({x.parent.relative_to(REPOSITORY) for x in SOURCES}), ids=str
)
def test_each_folder_says_its_job(folder):
    assert ast.get_docstring(ast.parse((REPOSITORY / folder / "__init__.py").read_text()))


def test_private_names_stand_in_one_folder():
    sources = (REPOSITORY / "zentf_launch/runtime").rglob("*.py")
    ours = "as_seen|places|offers|replace|pyopenvino|in_child|start_job|parallel_backends"
    ours += "|results|wake|drop_mismatched"
    attribute = rf"(?<!super\(\))(?<!self)(?<!os)(?<!sys)\._(?!{ours})[a-z]"
    private = re.compile(rf"(from|import) (tensorflow\.|(tf_)?keras\b)|{attribute}")
    found = {path.parent.name for path in sources if private.search(path.read_text())}
    assert found == {"compat"}
