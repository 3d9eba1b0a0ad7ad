"""Every private TensorFlow and Keras name that the runtime uses.

A name is looked up at its first use. Each hook takes its names as it installs, so one that a
release lacks turns off that hook alone.
"""

import inspect
import operator
import pkgutil
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

_TF = "tensorflow.python."
_POLYMORPHIC = _TF + "eager.polymorphic_function."
_POLYMORPHISM = "tensorflow.core.function.polymorphism."
_AUTOGRAPH = _TF + "autograph."
_ADAPTERS = "keras.src.trainers.data_adapters."
_TENSOR = _TF + "framework.ops:EagerTensor"

_NAMES = {
    "AtomicFunction": _POLYMORPHIC + "atomic_function:AtomicFunction",
    "InterpolateRuntimeError": _POLYMORPHIC + "atomic_function:InterpolateRuntimeError",
    "Function": _POLYMORPHIC + "polymorphic_function:Function",
    "retracing_detector": _POLYMORPHIC + "polymorphic_function:_frequent_tracing_detector_manager",
    "trace_function": _POLYMORPHIC + "tracing_compilation:trace_function",
    "ConcreteFunction": _POLYMORPHIC + "concrete_function:ConcreteFunction",
    "Context": _TF + "eager.context:Context",
    "DType": _TF + "framework.dtypes:DType",
    "Operation": _TF + "framework.ops:Operation",
    "SymbolicTensor": _TF + "framework.ops:SymbolicTensor",
    "from_capsule": _TF + "pywrap_tfe:TFE_FromDlpackCapsule",
    "atomic_of_graph": _POLYMORPHIC + "atomic_function:from_func_graph",
    "function_type_of": _POLYMORPHISM + "function_type:from_structured_signature",
    "graph_gradients": _TF + "ops.gradients_util:_GradientsHelper",
    "record_backward": _TF + "pywrap_tfe:TFE_Py_TapeSetRecordOperationBackprop",
    "possible_gradients": _TF + "pywrap_tfe:TFE_Py_TapeSetPossibleGradientTypes",
    "is_watched": _TF + "pywrap_tfe:TFE_Py_TapeSetShouldRecordBackprop",
    "tangents_of": _TF + "pywrap_tfe:TFE_Py_PackJVPs",
    "tell_tapes": _TF + "pywrap_tfe:TFE_Py_TapeVariableAccessed",
    "tell_watchers": _TF + "pywrap_tfe:TFE_Py_VariableWatcherVariableAccessed",
    "resume_tapes": _TF + "pywrap_tfe:TFE_Py_TapeSetRestartOnThread",
    "pause_tapes": _TF + "pywrap_tfe:TFE_Py_TapeSetStopOnThread",
    "tape_gradients": _TF + "eager.imperative_grad:imperative_grad",
    "is_variable": _TF + "ops.resource_variable_ops:is_resource_variable",
    "new_executor": _TF + "eager.executor:new_executor",
    "error_with_code": _TF + "framework.errors_impl:exception_type_from_error_code",
    "uid": _TF + "framework.ops:uid",
    "FuncGraph": _TF + "framework.func_graph:FuncGraph",
    "context": _TF + "eager.context",
    "eager_ops": _TF + "eager.execute",
    "record": _TF + "eager.record",
    "pywrap_tfe": _TF + "pywrap_tfe",
    "default_graph": _TF + "framework.ops:get_default_graph",
    "handle_data": _TF + "framework.ops:get_resource_handle_data",
    "set_handle_data": _TF + "ops.handle_data_util:set_handle_data",
    "op_definition": _TF + "framework.op_def_registry:get",
    "registered_kernels": _TF + "framework.kernels:get_registered_kernels_for_op",
    "promotes_as_numpy": _TF + "framework.ops:is_numpy_style_type_promotion",
    "promotes_weakly": _TF + "framework.ops:is_auto_dtype_conversion_enabled",
    "is_deterministic": _TF + "framework.config:is_op_determinism_enabled",
    "in_save_context": _TF + "saved_model.save_context:in_save_context",
    "is_onednn_enabled": _TF + "util._pywrap_util_port:IsMklEnabled",
    "StructuredFunctionWrapper": _TF + "data.ops.structured_function:StructuredFunctionWrapper",
    "Dataset": _TF + "data.ops.dataset_ops:DatasetV2",
    "OwnedIterator": _TF + "data.ops.iterator_ops:OwnedIterator",
    "gen_math_ops": _TF + "ops.gen_math_ops",
    "gen_linalg_ops": _TF + "ops.gen_linalg_ops",
    "gen_nn_ops": _TF + "ops.gen_nn_ops",
    "BaseSession": _TF + "client.session:BaseSession",
    "SessionCallable": _TF + "client.session:BaseSession._Callable",
    "c_api": _TF + "client.pywrap_tf_session",
    "c_api_util": _TF + "framework.c_api_util",
    "process_new_ops": _TF + "framework.importer:_ProcessNewOps",
    "Transpiler": _AUTOGRAPH + "impl.api:PyToTF",
    "FunctionFactory": _AUTOGRAPH + "pyct.transpiler:_PythonFnFactory",
    "load_source": _AUTOGRAPH + "pyct.loader:load_source",
    "origins": _AUTOGRAPH + "pyct.origin_info",
    "namespace_of": _AUTOGRAPH + "pyct.inspect_utils:getnamespace",
    "autograph_directives": _AUTOGRAPH + "lang.directives",
    "autograph_logs": _AUTOGRAPH + "utils.ag_logging:has_verbosity",
    "TFEpochIterator": "keras.src.backend.tensorflow.trainer:TFEpochIterator",
    "ArrayDataAdapter": _ADAPTERS + "array_data_adapter:ArrayDataAdapter",
    "convert_to_sliceable": _ADAPTERS + "array_slicing:convert_to_sliceable",
    "lists_to_tuples": "keras.src.tree:lists_to_tuples",
    "xla_random_bits": "tensorflow.compiler.tf2xla.ops.gen_xla_ops:xla_rng_bit_generator",
    "FunctionDef": "tensorflow.core.framework.function_pb2:FunctionDef",
    "RewriterConfig": "tensorflow.core.protobuf.rewriter_config_pb2:RewriterConfig",
    "EagerTensor": _TENSOR,
    "shape_of": _TENSOR + "._shape_tuple",
    "dtype_number_of": _TENSOR + "._datatype_enum",
    "size_of": _TENSOR + "._num_elements",
    "array_of": _TENSOR + "._numpy",
    "text_of": _TENSOR + "._summarize_value",
}

# Attributes of instances, each as a function that reads it. With each, the class that has it.
_ATTRIBUTES = {
    "context_of": ("AtomicFunction", "_bound_context"),
    "functions_of": ("FuncGraph", "_functions"),
    "strategies_of": ("FuncGraph", "_distribution_strategy_stack"),
    "atomic_of": ("ConcreteFunction", "_inference_function"),
    "handle_data_of": ("DType", "_handle_data"),
    "c_graph_of": ("FuncGraph", "_c_graph"),
    "c_op_of": ("Operation", "_c_op"),
    "output_maker_of": ("SymbolicTensor", "_as_tf_output"),
    "target_of": ("BaseSession", "_target"),
    "session_config_of": ("BaseSession", "_config"),
    "session_of": ("SessionCallable", "_session"),
    "conversions_of": ("Transpiler", "_cache"),
    "flat_call_of": ("ConcreteFunction", "_call_flat"),
    "runs_eagerly": ("Function", "_run_functions_eagerly"),
    "detector_key_of": ("Function", "_key_for_call_stats"),
    "captures_of": ("ConcreteFunction", "_captured_inputs"),
    "handle_of": ("Context", "_handle"),
    "inputs_of": ("ArrayDataAdapter", "_inputs"),
    "sources_of": ("Dataset", "_inputs"),
    "functions_in": ("Dataset", "_functions"),
    "resource_of": ("OwnedIterator", "_iterator_resource"),
}

# Attributes that the hooks replace.
SESSION_EXTEND = "_extend_graph"
SESSION_HANDLE = "_session"
SESSION_RUN = "_do_run"
# With a callable's `__call__`, these are all the ways into a session's graph.
SESSION_CALLS = ("_call_tf_sessionrun", "_call_tf_sessionprun")
CREATE_ITERATOR = "_create_iterator"
ITERATOR_HANDLE = "_iterator_resource"
# Grappler will not merge a node with this attribute into the one that takes its result.
UNFUSED = "_grappler_do_not_remove"
V2_SHAPES = "_v2_behavior"
ERROR_MESSAGE = "_message"
# Every eager op passes through one of these. Each with the place of the op's name.
OP_ENTRIES = {"TFE_Py_FastPathExecute": 1, "TFE_Py_Execute": 2, "TFE_Py_ExecuteCancelable": 2}
REMOVE_FUNCTION = "TFE_ContextRemoveFunction"
LEGACY_ADAPTERS = "ALL_ADAPTER_CLS"
# The tf.Variable inside one of Keras 3, and its flag that tapes read.
INNER_VARIABLE, TRAINABLE = "_value", "_trainable"
DISPATCH = "_async_dispatch"
# The generator of an epoch's steps, in newer and in older releases of Keras 3.
EPOCH_STEPS = ("_enumerate_iterator", "enumerate_epoch")


def _has_attribute(kind: type, name: str) -> bool:
    """No instance can be made to ask, as that would start TensorFlow. Its methods must name it."""
    methods = (each for base in kind.__mro__ for each in vars(base).values())
    codes = (getattr(each, "__code__", None) for each in methods if inspect.isfunction(each))
    return hasattr(kind, name) or any(name in code.co_names for code in codes if code)


def __getattr__(name: str) -> Any:
    if name in _ATTRIBUTES:
        kind, attribute = _ATTRIBUTES[name]
        if not _has_attribute(__getattr__(kind), attribute):
            raise AttributeError(f"{kind} has no {attribute}")
        value: Any = operator.attrgetter(attribute)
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


def slices_as_numpy() -> bool:
    return bool(sys.modules[_TF + "framework.ops"]._numpy_style_slicing)


def gast_version() -> str:
    return str(getattr(sys.modules["gast"], "__version__", ""))


def factory_as_data(factory: Any) -> tuple[str, str, Any]:
    """A converted function's name and source, and where each of its lines came from."""
    with open(factory.module.__file__, encoding="utf-8") as file:
        source = file.read()
    return factory._name, source, [(at.lineno, x) for at, x in factory.source_map.items()]


def factory_from(transpiler: Any, function: Any, name: str, source: str, lines: Any) -> Any:
    origins, freevars = __getattr__("origins"), function.__code__.co_freevars
    factory = __getattr__("FunctionFactory")(name, freevars, transpiler.get_extra_locals())
    factory.module, path = __getattr__("load_source")(source, True)
    (outer,) = filter(inspect.isfunction, vars(factory.module).values())
    factory._unbound_factory = outer()
    factory.source_map = {
        origins.LineLocation(path, line): origins.OriginInfo(origins.Location(*place), *rest)
        for line, (place, *rest) in lines
    }
    return factory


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


def function_of_graph(graph: Any) -> Any:
    """A ConcreteFunction whose arguments are all the graph's inputs."""
    types = graph.function_captures.capture_types
    kind = __getattr__("function_type_of")(((), {}), graph.structured_outputs, types)
    return __getattr__("ConcreteFunction").from_func_graph(graph, kind, attrs={})


def has_stopped(tape: Any) -> bool:
    """Whether it has recorded, is not recording now, and has not been used up."""
    return not tape._recording and tape._tape is not None


def gradients_from(tape: Any, target: Any, handles: list[Any], variables: list[Any]) -> list[Any]:
    found = globals()["tape_gradients"](tape._tape, [target], handles, sources_raw=variables)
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
    """Whether its gradient is some Python that was registered for it, as by `custom_gradient`."""
    try:
        op.get_attr("_gradient_op_type")
    except ValueError:
        return False
    return True


def forget_traces(function: Any) -> None:
    """Its next call traces it anew."""
    function._function_cache.clear()


def forget_executor(executor: Any) -> None:
    """Freeing it then waits for nothing."""
    executor._handle = None


def server_starters() -> list[tuple[Any, str]]:
    """The native functions that start TensorFlow's gRPC server, each with its module."""
    names = ["TFE_EnableCollectiveOps", "TFE_ContextSetServerDef"]
    names.append("TFE_ContextSetServerDefWithTimeoutAndRetries")
    eager = __getattr__("pywrap_tfe")
    return [
        *((eager, x) for x in names if hasattr(eager, x)),
        (__getattr__("c_api"), "TF_NewServer"),
    ]


def has_run() -> bool:
    """Whether TensorFlow has started its threads."""
    context = __getattr__("context").context_safe()
    return bool(context and context._initialized)


def is_legacy(keras: Any) -> bool:
    """Keras 2, under that name or as tf-keras."""
    return not hasattr(keras, "ops")


def legacy_adapters(keras: Any) -> Any:
    return pkgutil.resolve_name(f"{keras.__name__}.src.engine.data_adapter")


def legacy_converter_of(adapters: Any) -> Any:
    return adapters._process_tensorlike


def set_dataset(epoch_iterator: Any, dataset: Any, strategy: Any) -> None:
    vars(epoch_iterator).update(
        _distributed_dataset=dataset, _distribute_strategy=strategy, _steps_seen=0
    )


def step_function_of(model: Any, step: str, data: Any) -> tuple[Any, Any]:
    """In Keras 3: the tf.function that takes one batch, and `data` as it takes it."""
    function = getattr(model, f"{step}_function")
    if step == "predict":
        return function, [data]
    return inspect.getclosurevars(function).nonlocals["one_step_on_data"].__wrapped__, data


def bar_averages(logger: Any) -> bool:
    bar = sys.modules[type(logger).__module__].Progbar
    return "stateless_metrics" not in inspect.signature(bar).parameters


def has_own_strategy(model: Any) -> bool:
    return bool(
        vars(model).get("_distribute_strategy") or vars(model).get("_distribution_strategy")
    )


def asks_to_run_eagerly(model: Any) -> bool:
    return bool(vars(model).get("_run_eagerly"))


def sidecar_of(model: Any) -> Any:
    """An object that lives as long as the model, and is never saved, copied or listed with it."""
    return vars(model).get("_tracker") or vars(model).get("_call_spec")


def layers_of(owner: Any) -> Any:
    """None for a loss or an optimizer."""
    return owner._flatten_layers() if hasattr(owner, "_flatten_layers") else ()


def weights_of(owner: Any) -> list[Any]:
    """Unlike `weights`, this raises nothing for a model that is not built."""
    names = "_trainable_variables", "_trainable_weights"
    return [x for layer in layers_of(owner) for name in names for x in vars(layer).get(name, ())]


def clear_losses(model: Any) -> None:
    model._clear_losses()


def losses_of_call(layer: Any) -> Any:
    """Those that the last call added."""
    known = vars(layer)
    return known.get("_losses") or getattr(known.get("_thread_local"), "_eager_losses", None)


def losses_probe(owner: Any) -> Callable[[], bool]:
    """Says whether an earlier call has left losses. It keeps no layer alive."""
    known = [vars(layer) for layer in layers_of(owner)]
    lists = [each["_losses"] for each in known if "_losses" in each]
    local = [each["_thread_local"] for each in known if "_thread_local" in each]
    return lambda: any(lists) or any(getattr(each, "_eager_losses", None) for each in local)


class Surroundings(NamedTuple):
    """What the layers and scopes around a call pass down to it."""

    nested: bool
    training: Any
    autocast: str | None
    special: bool


class Keras:
    """What differs between Keras 3, and Keras 2 under either of its names."""

    def __init__(self, package: Any) -> None:
        self.package, self._is_legacy = package, is_legacy(package)
        variable = pkgutil.resolve_name("tensorflow:Variable")
        if self._is_legacy:
            self._context = self._find("engine.base_layer_utils:call_context")
            self._has_phase = self._find("backend:global_learning_phase_is_set")
            self.symbolic_tensor_type = self._find("engine.keras_tensor:KerasTensor")
            self.variable_types: tuple[type, ...] = (variable,)
            self.sidecar_type = self._find("utils.layer_utils:CallFunctionSpec")
        else:
            self._state = self._find("backend.common.global_state:get_global_attribute")
            self.symbolic_tensor_type = package.KerasTensor
            self.variable_types = (package.Variable, variable)
            self.sidecar_type = self._find("utils.tracking:Tracker")

    def _find(self, name: str) -> Any:
        return pkgutil.resolve_name(f"{self.package.__name__}.src.{name}")

    def surroundings(self) -> Surroundings:
        if self._is_legacy:
            context = self._context()
            return Surroundings(context.in_call, context.training, None, self._has_phase())
        state = self._state
        context, autocast = state("current_call_ctx"), state("autocast_scope")
        passed = vars(context).keys() - {"entry_layer", "training"} if context else None
        return Surroundings(
            context is not None,
            getattr(context, "training", None),
            autocast and str(autocast.dtype),
            bool(passed or state("stateless_scope") or state("distribution")),
        )

    def pass_down(self, training: Any) -> None:
        """In Keras 3, a `training` that one layer is given holds for the layers after it too."""
        if not self._is_legacy and (context := self._state("current_call_ctx")):
            context.training = training

    def updates(self) -> list[tuple[type, str]]:
        """Each class of optimizers, with the method that takes one step."""
        optimizers = self.package.optimizers
        if not self._is_legacy:
            return [(optimizers.Optimizer, "apply")]
        return [(each.Optimizer, "apply_gradients") for each in (optimizers, optimizers.legacy)]

    def as_batches_are_typed(self, x: Any) -> Any:
        """The arrays that `predict` would take its batches from."""
        if self._is_legacy:
            return legacy_converter_of(legacy_adapters(self.package))(x)
        sliceable = __getattr__("convert_to_sliceable")(x, target_backend="tensorflow")
        return __getattr__("lists_to_tuples")(sliceable)

    def progress_of_predict(self, model: Any, verbose: Any, steps: int) -> Any:
        """The callbacks that `predict` would make for itself."""
        if self._is_legacy:
            verbose = self._find("engine.training:_get_verbosity")(
                verbose, model.distribute_strategy
            )
        options = {"verbose": verbose, "epochs": 1, "steps": steps, "model": model}
        return self.package.callbacks.CallbackList(None, add_progbar=verbose != 0, **options)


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
