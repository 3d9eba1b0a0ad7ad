"""Keras 3. Its settings, such as the dtype policy and the seed generator, are in a thread-local."""

from types import FrameType
from typing import Any

from ..python.sources import Source
from .contract import Adapter, keeps_books, under, words

# These settings last for one call or scope, and `Surroundings` tells calls apart by them.
_OF_ONE_CALL = words("current_call_ctx name_scope_stack autocast_scope")


def _reads_a_setting(recorder: Any, frame: FrameType) -> None:
    if (name := frame.f_locals["name"]) not in _OF_ONE_CALL:
        settings = frame.f_globals["GLOBAL_STATE_TRACKER"]
        # One thread may hold a switch's default value where another has never set it.
        default = given if type(given := frame.f_locals.get("default")) is bool else None
        recorder.library_reads(Source("keras").attribute(name), getattr, settings, name, default)


def _changes_a_setting(recorder: Any, frame: FrameType) -> None:
    if (name := frame.f_locals["name"]) not in _OF_ONE_CALL:
        recorder.refuse("write", f"it sets Keras's `{name}`")


def adapter(package: str) -> Adapter:
    return Adapter(
        entry_points=under(
            f"{package}.src",
            """activations backend.common.variables backend.common.name_scope backend.tensorflow
            backend.common.dtypes backend.common.keras_tensor.is_keras_tensor backend.config.epsilon
            backend.config.floatx backend.config.image_data_format backend.config.backend
            constraints dtype_policies.dtype_policy.dtype_policy layers legacy.backend losses
            metrics models.functional models.sequential ops optimizers random
            regularizers tree utils.numerical_utils""",
        ),
        plain_classes=frozenset({package}),
        tracking_classes=under(f"{package}.src", "utils.tracking"),
        notes=words("_losses _loss_ids _called _tracker"),
        labels=words("name _name path _path _parent_path _call_signature"),
        indifferent_to_sizes=words(
            """input_spec.py:assert_input_compatibility input_spec.py:_check_input_spec
            input_spec.py:__init__ layer.py:get_shapes_dict functional.py:shape_with_no_batch_size
            functional.py:input_shape numpy.py:add numpy.py:squeeze numpy.py:is_valid_for_custom_ops
            rnn.py:call rnn.py:rnn rnn.py:inner_loop rnn.py:_expand_mask lstm.py:call gru.py:call
            base_conv.py:compute_output_shape dense.py:call layer_normalization.py:call
            batch_normalization.py:call loss.py:reduce_values
            compile_utils.py:is_binary_or_sparse_categorical"""
        ),
        watchers={
            "get_global_attribute": _reads_a_setting,
            "set_global_attribute": _changes_a_setting,
            "_clear_losses": keeps_books,
        },
    )
