"""The private parts of Keras, and what differs between Keras 3 and Keras 2."""

import copy
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable
from typing import Annotated, Any, NamedTuple

from .lookup import lazy_names

_ADAPTERS = "keras.src.trainers.data_adapters."

TFEpochIterator: Annotated[Any, "keras.src.backend.tensorflow.trainer:TFEpochIterator"]
ArrayDataAdapter: Annotated[Any, _ADAPTERS + "array_data_adapter:ArrayDataAdapter"]
convert_to_sliceable: Annotated[Any, _ADAPTERS + "array_slicing:convert_to_sliceable"]
lists_to_tuples: Annotated[Any, "keras.src.tree:lists_to_tuples"]

inputs_of: Annotated[Any, "ArrayDataAdapter", "_inputs"]

LEGACY_ADAPTERS, DISPATCH = "ALL_ADAPTER_CLS", "_async_dispatch"
# The tf.Variable inside a variable of Keras 3, and its flag that tapes read.
INNER_VARIABLE, TRAINABLE = "_value", "_trainable"
# The generator of an epoch's steps, in newer and in older releases of Keras 3.
EPOCH_STEPS = ("_enumerate_iterator", "enumerate_epoch")
# The generator of the epochs and their iterators, in Keras 2.
LEGACY_EPOCHS = "enumerate_epochs"

_find = lazy_names(globals())


def is_legacy(keras: Any) -> bool:
    """Keras 2, under that name or as tf-keras."""
    return not hasattr(keras, "ops")


def legacy_adapters(keras: Any) -> Any:
    return pkgutil.resolve_name(f"{keras.__name__}.src.engine.data_adapter")


def legacy_converter_of(adapters: Any) -> Any:
    return adapters._process_tensorlike


def name_of_epoch_steps() -> str:
    return next(name for name in EPOCH_STEPS if hasattr(_find("TFEpochIterator"), name))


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


def goes_by_epochs(callback: Any, owner: str) -> bool:
    """Whether the hooks for batches that Keras's class `owner` gives a callback may be skipped."""
    if owner == "ProgbarLogger":
        # The bar of an older Keras 3 shows the mean of the values that it has been given.
        bar = sys.modules[type(callback).__module__].Progbar
        shows_latest = callback.verbose != 1 or getattr(callback, "use_steps", False)
        return shows_latest or "stateless_metrics" in inspect.signature(bar).parameters
    if owner == "TensorBoard":
        is_idle = not (callback._should_trace or callback.write_steps_per_second)
        return is_idle and callback.update_freq == "epoch"
    return owner in ("ModelCheckpoint", "BackupAndRestore") and callback.save_freq == "epoch"


class Epoch(NamedTuple):
    """One pass of a loop that takes one step in each call."""

    steps: int | None
    # Whether the data is known to last for just so many.
    is_exact: bool
    # From what the loop is given for a step to that step's number and its iterator.
    parts_of: Callable[[Any], tuple[int, Any]]


def epoch_of(source: Any) -> Epoch | None:
    """`source` is Keras 3's iterator over an epoch, or Keras 2's handler of data."""
    if hasattr(source, "data_adapter"):
        is_exact = not source.steps_per_epoch and bool(source.data_adapter.num_batches)
        epoch = Epoch(source.num_batches, is_exact, lambda step: (step[0], step[-1]))
        return epoch if source.steps_per_execution == 1 else None
    is_exact = source._steps_per_epoch is None and bool(source._adapter.get_size())
    epoch = Epoch(source.inferred_steps, is_exact, lambda step: (step, source.zentf_iterator))
    return epoch if source._steps_per_execution.numpy() == 1 else None


def variable_maker(keras: Any) -> tuple[Any, str]:
    """The function that makes a weight from its initialiser, by what has it and its name."""
    if is_legacy(keras):
        module = pkgutil.resolve_name(f"{keras.__name__}.src.engine.base_layer_utils")
        return module, "make_variable"
    return keras.Variable, "_initialize_with_initializer"


def has_fixed_seed(initialiser: Any) -> bool:
    """Whether all of its calls after the first give the same values. Keras 2 draws it then."""
    if generator := vars(initialiser).get("_random_generator"):
        return bool(generator._rng_type == generator.RNG_STATELESS)
    return type(initialiser.seed) is int


def unused_copy(initialiser: Any) -> Any:
    """Keras 2 warns when an initialiser is called a second time."""
    vars(twin := copy.copy(initialiser)).pop("_used", None)
    return twin


def has_own_strategy(model: Any) -> bool:
    return bool(
        vars(model).get("_distribute_strategy") or vars(model).get("_distribution_strategy")
    )


def asks_to_run_eagerly(model: Any) -> bool:
    return bool(vars(model).get("_run_eagerly"))


def sidecar_of(model: Any) -> Any:
    """An object that lives as long as the model, and is never saved, copied or listed with it."""
    return vars(model).get("_tracker") or vars(model).get("_call_spec")


def is_layer(value: Any) -> bool:
    return hasattr(type(value), "_flatten_layers")


def layers_of(owner: Any) -> Any:
    """None for a loss or an optimizer."""
    return owner._flatten_layers() if is_layer(owner) else ()


def weights_of(owner: Any) -> list[Any]:
    """Unlike `weights`, this raises nothing for a model that is not built."""
    names = "_trainable_variables", "_trainable_weights"
    return [x for layer in layers_of(owner) for name in names for x in vars(layer).get(name, ())]


def clear_losses(model: Any) -> None:
    model._clear_losses()


def losses_of_call(layer: Any) -> Any:
    """The losses that the layer's last call added."""
    known = vars(layer)
    return known.get("_losses") or getattr(known.get("_thread_local"), "_eager_losses", None)


def losses_probe(layers: Iterable[Any]) -> Callable[[], bool]:
    """Says whether an earlier call has left losses. It keeps no layer alive."""
    known = [vars(layer) for layer in layers]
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
            self._context = self._in_source("engine.base_layer_utils:call_context")
            self._has_phase = self._in_source("backend:global_learning_phase_is_set")
            self.symbolic_tensor_type = self._in_source("engine.keras_tensor:KerasTensor")
            self.variable_types: tuple[type, ...] = (variable,)
            self.sidecar_type = self._in_source("utils.layer_utils:CallFunctionSpec")
        else:
            self._state = self._in_source("backend.common.global_state:get_global_attribute")
            self.symbolic_tensor_type = package.KerasTensor
            self.variable_types = (package.Variable, variable)
            self.sidecar_type = self._in_source("utils.tracking:Tracker")

    def _in_source(self, name: str) -> Any:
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
        sliceable = _find("convert_to_sliceable")(x, target_backend="tensorflow")
        return _find("lists_to_tuples")(sliceable)

    def progress_of_predict(self, model: Any, verbose: Any, steps: int) -> Any:
        """The callbacks that `predict` would make for itself."""
        if self._is_legacy:
            verbose = self._in_source("engine.training:_get_verbosity")(
                verbose, model.distribute_strategy
            )
        options = {"verbose": verbose, "epochs": 1, "steps": steps, "model": model}
        return self.package.callbacks.CallbackList(None, add_progbar=verbose != 0, **options)
