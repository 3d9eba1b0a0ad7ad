"""The private names of TensorFlow 1's sessions, and of the C interface under them."""

from typing import Annotated, Any

from . import core
from .lookup import lazy_names

_TF = "tensorflow.python."

Operation: Annotated[Any, _TF + "framework.ops:Operation"]
SymbolicTensor: Annotated[Any, _TF + "framework.ops:SymbolicTensor"]
BaseSession: Annotated[Any, _TF + "client.session:BaseSession"]
SessionCallable: Annotated[Any, _TF + "client.session:BaseSession._Callable"]
c_api: Annotated[Any, _TF + "client.pywrap_tf_session"]
c_api_util: Annotated[Any, _TF + "framework.c_api_util"]
process_new_ops: Annotated[Any, _TF + "framework.importer:_ProcessNewOps"]
Graph: Annotated[Any, _TF + "framework.ops:Graph"]

c_graph_of: Annotated[Any, "Graph", "_c_graph"]
c_op_of: Annotated[Any, "Operation", "_c_op"]
output_maker_of: Annotated[Any, "SymbolicTensor", "_as_tf_output"]
target_of: Annotated[Any, "BaseSession", "_target"]
session_config_of: Annotated[Any, "BaseSession", "_config"]
session_of: Annotated[Any, "SessionCallable", "_session"]

SESSION_EXTEND, SESSION_HANDLE, SESSION_RUN = "_extend_graph", "_session", "_do_run"
# With a callable's `__call__`, these methods are all the ways into a session's graph.
SESSION_CALLS = ("_call_tf_sessionrun", "_call_tf_sessionprun")
V2_SHAPES = "_v2_behavior"

_find = lazy_names(globals())


def server_starters() -> list[tuple[Any, str]]:
    """The native functions that start TensorFlow's gRPC server, each with its module."""
    names = ["TFE_EnableCollectiveOps", "TFE_ContextSetServerDef"]
    names.append("TFE_ContextSetServerDefWithTimeoutAndRetries")
    eager = core.pywrap_tfe
    return [
        *((eager, x) for x in names if hasattr(eager, x)),
        (_find("c_api"), "TF_NewServer"),
    ]
