"""Every private TensorFlow and Keras name that the runtime uses.

A name is looked up at its first use. Each hook takes its names as it installs, so one that a
release lacks turns off that hook alone.
"""

import operator
import pkgutil
import sys
from typing import Any

_TF = "tensorflow.python."
_POLYMORPHIC = _TF + "eager.polymorphic_function."
_TENSOR = _TF + "framework.ops:EagerTensor"

_NAMES = {
    "AtomicFunction": _POLYMORPHIC + "atomic_function:AtomicFunction",
    "InterpolateRuntimeError": _POLYMORPHIC + "atomic_function:InterpolateRuntimeError",
    "Function": _POLYMORPHIC + "polymorphic_function:Function",
    "retracing_detector": _POLYMORPHIC + "polymorphic_function:_frequent_tracing_detector_manager",
    "trace_function": _POLYMORPHIC + "tracing_compilation:trace_function",
    "FuncGraph": _TF + "framework.func_graph:FuncGraph",
    "context": _TF + "eager.context",
    "record": _TF + "eager.record",
    "pywrap_tfe": _TF + "pywrap_tfe",
    "default_graph": _TF + "framework.ops:get_default_graph",
    "handle_data": _TF + "framework.ops:get_resource_handle_data",
    "set_handle_data": _TF + "ops.handle_data_util:set_handle_data",
    "op_definition": _TF + "framework.op_def_registry:get",
    "registered_kernels": _TF + "framework.kernels:get_registered_kernels_for_op",
    "is_deterministic": _TF + "framework.config:is_op_determinism_enabled",
    "in_save_context": _TF + "saved_model.save_context:in_save_context",
    "is_onednn_enabled": _TF + "util._pywrap_util_port:IsMklEnabled",
    "StructuredFunctionWrapper": _TF + "data.ops.structured_function:StructuredFunctionWrapper",
    "gen_math_ops": _TF + "ops.gen_math_ops",
    "gen_linalg_ops": _TF + "ops.gen_linalg_ops",
    "gen_nn_ops": _TF + "ops.gen_nn_ops",
    "BaseSession": _TF + "client.session:BaseSession",
    "c_api": _TF + "client.pywrap_tf_session",
    "c_api_util": _TF + "framework.c_api_util",
    "process_new_ops": _TF + "framework.importer:_ProcessNewOps",
    "FunctionDef": "tensorflow.core.framework.function_pb2:FunctionDef",
    "RewriterConfig": "tensorflow.core.protobuf.rewriter_config_pb2:RewriterConfig",
    "EagerTensor": _TENSOR,
    "shape_of": _TENSOR + "._shape_tuple",
    "dtype_number_of": _TENSOR + "._datatype_enum",
    "size_of": _TENSOR + "._num_elements",
    "array_of": _TENSOR + "._numpy",
    "text_of": _TENSOR + "._summarize_value",
}

# Attributes of instances, each as a function that reads it.
_ATTRIBUTES = {
    "context_of": "_bound_context",
    "functions_of": "_functions",
    "strategies_of": "_distribution_strategy_stack",
    "atomic_of": "_inference_function",
    "handle_data_of": "_handle_data",
    "c_graph_of": "_c_graph",
    "c_op_of": "_c_op",
    "output_maker_of": "_as_tf_output",
    "target_of": "_target",
    "session_config_of": "_config",
    "flat_call_of": "_call_flat",
    "runs_eagerly": "_run_functions_eagerly",
    "detector_key_of": "_key_for_call_stats",
}

# Attributes that the hooks replace.
SESSION_EXTEND = "_extend_graph"
SESSION_HANDLE = "_session"
ERROR_MESSAGE = "_message"


def __getattr__(name: str) -> Any:
    if name in _ATTRIBUTES:
        value: Any = operator.attrgetter(_ATTRIBUTES[name])
    elif name in _NAMES:
        value = pkgutil.resolve_name(_NAMES[name])
    else:
        raise AttributeError(name)
    globals()[name] = value
    return value


def require(*names: str) -> None:
    """Raises now what their first use would."""
    for name in names:
        getattr(sys.modules[__name__], name)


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
    trace = __getattr__("trace_function")(bound.args, bound.kwargs, config)
    taken = trace.function_type.unpack_inputs(trace.function_type.bind(*bound.args, **bound.kwargs))
    return trace, taken
