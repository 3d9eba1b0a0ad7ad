"""The private names of TensorFlow's eager ops, tapes, functions, graphs and datasets."""

import pkgutil
import random
import sys
from typing import Annotated, Any

from .lookup import lazy_names

_TF = "tensorflow.python."
_POLYMORPHIC = _TF + "eager.polymorphic_function."
_POLYMORPHISM = "tensorflow.core.function.polymorphism."
_TENSOR = _TF + "framework.ops:EagerTensor"

AtomicFunction: Annotated[Any, _POLYMORPHIC + "atomic_function:AtomicFunction"]
InterpolateRuntimeError: Annotated[Any, _POLYMORPHIC + "atomic_function:InterpolateRuntimeError"]
Function: Annotated[Any, _POLYMORPHIC + "polymorphic_function:Function"]
retracing_detector: Annotated[
    Any, _POLYMORPHIC + "polymorphic_function:_frequent_tracing_detector_manager"
]
trace_function: Annotated[Any, _POLYMORPHIC + "tracing_compilation:trace_function"]
ConcreteFunction: Annotated[Any, _POLYMORPHIC + "concrete_function:ConcreteFunction"]
Context: Annotated[Any, _TF + "eager.context:Context"]
DType: Annotated[Any, _TF + "framework.dtypes:DType"]
from_capsule: Annotated[Any, _TF + "pywrap_tfe:TFE_FromDlpackCapsule"]
atomic_of_graph: Annotated[Any, _POLYMORPHIC + "atomic_function:from_func_graph"]
function_type_of: Annotated[Any, _POLYMORPHISM + "function_type:from_structured_signature"]
graph_gradients: Annotated[Any, _TF + "ops.gradients_util:_GradientsHelper"]
record_backward: Annotated[Any, _TF + "pywrap_tfe:TFE_Py_TapeSetRecordOperationBackprop"]
possible_gradients: Annotated[Any, _TF + "pywrap_tfe:TFE_Py_TapeSetPossibleGradientTypes"]
is_watched: Annotated[Any, _TF + "pywrap_tfe:TFE_Py_TapeSetShouldRecordBackprop"]
tangents_of: Annotated[Any, _TF + "pywrap_tfe:TFE_Py_PackJVPs"]
tell_tapes: Annotated[Any, _TF + "pywrap_tfe:TFE_Py_TapeVariableAccessed"]
tell_watchers: Annotated[Any, _TF + "pywrap_tfe:TFE_Py_VariableWatcherVariableAccessed"]
resume_tapes: Annotated[Any, _TF + "pywrap_tfe:TFE_Py_TapeSetRestartOnThread"]
pause_tapes: Annotated[Any, _TF + "pywrap_tfe:TFE_Py_TapeSetStopOnThread"]
tape_gradients: Annotated[Any, _TF + "eager.imperative_grad:imperative_grad"]
ResourceVariable: Annotated[Any, _TF + "ops.resource_variable_ops:ResourceVariable"]
is_variable: Annotated[Any, _TF + "ops.resource_variable_ops:is_resource_variable"]
new_executor: Annotated[Any, _TF + "eager.executor:new_executor"]
error_with_code: Annotated[Any, _TF + "framework.errors_impl:exception_type_from_error_code"]
shape_from: Annotated[Any, _TF + "framework.tensor_util:constant_value_as_shape"]
NotOkStatus: Annotated[Any, _TF + "eager.core:_NotOkStatusException"]
raise_status: Annotated[Any, _TF + "framework.ops:raise_from_not_ok_status"]
uid: Annotated[Any, _TF + "framework.ops:uid"]
FuncGraph: Annotated[Any, _TF + "framework.func_graph:FuncGraph"]
context: Annotated[Any, _TF + "eager.context"]
graph_ops: Annotated[Any, _TF + "framework.op_def_library"]
eager_ops: Annotated[Any, _TF + "eager.execute"]
record: Annotated[Any, _TF + "eager.record"]
pywrap_tfe: Annotated[Any, _TF + "pywrap_tfe"]
default_graph: Annotated[Any, _TF + "framework.ops:get_default_graph"]
handle_data: Annotated[Any, _TF + "framework.ops:get_resource_handle_data"]
set_handle_data: Annotated[Any, _TF + "ops.handle_data_util:set_handle_data"]
op_definition: Annotated[Any, _TF + "framework.op_def_registry:get"]
registered_kernels: Annotated[Any, _TF + "framework.kernels:get_registered_kernels_for_op"]
promotes_as_numpy: Annotated[Any, _TF + "framework.ops:is_numpy_style_type_promotion"]
promotes_weakly: Annotated[Any, _TF + "framework.ops:is_auto_dtype_conversion_enabled"]
is_deterministic: Annotated[Any, _TF + "framework.config:is_op_determinism_enabled"]
in_save_context: Annotated[Any, _TF + "saved_model.save_context:in_save_context"]
is_onednn_enabled: Annotated[Any, _TF + "util._pywrap_util_port:IsMklEnabled"]
StructuredFunctionWrapper: Annotated[
    Any, _TF + "data.ops.structured_function:StructuredFunctionWrapper"
]
Dataset: Annotated[Any, _TF + "data.ops.dataset_ops:DatasetV2"]
OwnedIterator: Annotated[Any, _TF + "data.ops.iterator_ops:OwnedIterator"]
gen_math_ops: Annotated[Any, _TF + "ops.gen_math_ops"]
gen_linalg_ops: Annotated[Any, _TF + "ops.gen_linalg_ops"]
gen_random_ops: Annotated[Any, _TF + "ops.gen_random_ops"]
gen_nn_ops: Annotated[Any, _TF + "ops.gen_nn_ops"]
xla_random_bits: Annotated[Any, "tensorflow.compiler.tf2xla.ops.gen_xla_ops:xla_rng_bit_generator"]
FunctionDef: Annotated[Any, "tensorflow.core.framework.function_pb2:FunctionDef"]
RewriterConfig: Annotated[Any, "tensorflow.core.protobuf.rewriter_config_pb2:RewriterConfig"]
EagerTensor: Annotated[Any, _TENSOR]
shape_of: Annotated[Any, _TENSOR + "._shape_tuple"]
dtype_number_of: Annotated[Any, _TENSOR + "._datatype_enum"]
size_of: Annotated[Any, _TENSOR + "._num_elements"]
array_of: Annotated[Any, _TENSOR + "._numpy"]
text_of: Annotated[Any, _TENSOR + "._summarize_value"]

context_of: Annotated[Any, "AtomicFunction", "_bound_context"]
functions_of: Annotated[Any, "FuncGraph", "_functions"]
creators_of: Annotated[Any, "FuncGraph", "_variable_creator_stack"]
handle_in: Annotated[Any, "ResourceVariable", "_handle"]
strategies_of: Annotated[Any, "FuncGraph", "_distribution_strategy_stack"]
atomic_of: Annotated[Any, "ConcreteFunction", "_inference_function"]
handle_data_of: Annotated[Any, "DType", "_handle_data"]
flat_call_of: Annotated[Any, "ConcreteFunction", "_call_flat"]
runs_eagerly: Annotated[Any, "Function", "_run_functions_eagerly"]
detector_key_of: Annotated[Any, "Function", "_key_for_call_stats"]
captures_of: Annotated[Any, "ConcreteFunction", "_captured_inputs"]
handle_of: Annotated[Any, "Context", "_handle"]
sources_of: Annotated[Any, "Dataset", "_inputs"]
functions_in: Annotated[Any, "Dataset", "_functions"]
resource_of: Annotated[Any, "OwnedIterator", "_iterator_resource"]

# Every op but a constant enters a graph through this function of `graph_ops`.
ADD_OP = "_apply_op_helper"
ADOPT_OP = "_create_op_from_tf_operation"
CREATE_ITERATOR, ITERATOR_HANDLE = "_create_iterator", "_iterator_resource"
NEXT_OP_SEED, VARIABLE_HANDLE = "_internal_operation_seed", "_handle"
ERROR_MESSAGE, REMOVE_FUNCTION = "_message", "TFE_ContextRemoveFunction"
# Grappler will not merge a node with this attribute into the one that takes its result.
UNFUSED = "_grappler_do_not_remove"
# Every eager op passes through one of these functions. Each comes with the place of the op's name.
OP_ENTRIES = {"TFE_Py_FastPathExecute": 1, "TFE_Py_Execute": 2, "TFE_Py_ExecuteCancelable": 2}

_find = lazy_names(globals())


def slices_as_numpy() -> bool:
    return bool(sys.modules[_TF + "framework.ops"]._numpy_style_slicing)


def trace_of_call(function: Any, args: Any, kwargs: Any) -> tuple[Any, list[Any]] | None:
    """The trace that a tf.function has for a call and the tensors that it takes from it.

    None if the arguments alone do not decide that.
    """
    config = (
        function._no_variable_creation_config
        if function._created_variables
        else function._variable_creation_config
    )
    by_reference = config.function_captures and config.function_captures.capture_types
    defaults = function._default_values
    literal = all(type(each) in (bool, int, float, str, type(None)) for each in defaults.values())
    if by_reference or function._is_pure or not literal:
        return None
    bound = function._function_type.bind_with_defaults(args, kwargs, defaults)
    trace = _find("trace_function")(bound.args, bound.kwargs, config)
    taken = trace.function_type.unpack_inputs(trace.function_type.bind(*bound.args, **bound.kwargs))
    return trace, taken


def function_of_graph(graph: Any) -> Any:
    """A ConcreteFunction whose arguments are all the graph's inputs."""
    types = graph.function_captures.capture_types
    kind = _find("function_type_of")(((), {}), graph.structured_outputs, types)
    return _find("ConcreteFunction").from_func_graph(graph, kind, attrs={})


def has_stopped(tape: Any) -> bool:
    """Whether a tape has recorded, is not recording now, and has not been used up."""
    return not tape._recording and tape._tape is not None


def gradients_from(tape: Any, target: Any, handles: list[Any], variables: list[Any]) -> list[Any]:
    found = _find("tape_gradients")(tape._tape, [target], handles, sources_raw=variables)
    if not tape._persistent:
        tape._watched_variables, tape._tape = tape._tape.watched_variables(), None
    return list(found)


def keep_unfused(op: Any) -> None:
    true = pkgutil.resolve_name("tensorflow.core.framework.attr_value_pb2:AttrValue")(b=True)
    op._set_attr(UNFUSED, true)


def run_after(op: Any, earlier: list[Any]) -> None:
    op._add_control_inputs(earlier)


def gradient_function_of(op_type: str) -> Any:
    registry = sys.modules[_TF + "framework.ops"]._gradient_registry
    return registry._registry.get(op_type, {}).get("type")


def has_own_gradient(op: Any) -> bool:
    """Whether the op has a gradient function of its own, such as `custom_gradient` gives."""
    try:
        op.get_attr("_gradient_op_type")
    except ValueError:
        return False
    return True


def forget_traces(function: Any) -> None:
    """Makes a tf.function trace again at its next call."""
    function._function_cache.clear()


def traces_of(function: Any) -> list[Any]:
    """Of a tf.function, or of one trace."""
    return (
        list(function._function_cache.values())
        if hasattr(function, "_function_cache")
        else [function]
    )


def forget_executor(executor: Any) -> None:
    """Drops an executor's handle, so that freeing the executor waits for nothing."""
    executor._handle = None


def seed_generator() -> random.Random:
    """What gives each eager random op its seed, once there is a global one."""
    known = vars(_find("context").context())
    return known.get("_rng") or known.setdefault("_rng", random.Random(0))  # type: ignore[no-any-return]


def set_global_seed(seed: Any) -> None:
    """Unlike `tf.random.set_seed`, this keeps the generator, the kernels and their streams."""
    _find("context").context()._seed = seed


def has_run() -> bool:
    """Whether TensorFlow has started its threads."""
    context = _find("context").context_safe()
    return bool(context and context._initialized)


def is_tracking_wrapper(kind: type) -> bool:
    """TensorFlow puts the lists, dictionaries and tuples of a module into wrappers of its own."""
    return kind.__module__ == _TF + "trackable.data_structures" and kind.__name__.endswith(
        "Wrapper"
    )


def storage_of(container: Any) -> Any:
    """The plain container inside such a wrapper, or any other container itself."""
    if not is_tracking_wrapper(type(container)):
        return container
    return container._storage if issubclass(type(container), list) else container.__wrapped__
