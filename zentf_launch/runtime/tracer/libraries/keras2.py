"""Keras 2, under that name or as tf-keras. Its settings are plain globals."""

from collections.abc import Callable
from types import FrameType
from typing import Any

import tensorflow as tf

from ....shared.patching import Patch
from .contract import Adapter, keeps_books, under, words

_BACKEND = """
    abs all any arange argmax argmin batch_dot batch_flatten bias_add binary_crossentropy cast
    cast_to_floatx categorical_crossentropy clip concatenate constant conv1d conv2d conv3d cos
    cumprod cumsum depthwise_conv2d dot dtype elu equal exp expand_dims flatten gather greater
    greater_equal hard_sigmoid in_train_phase int_shape l2_normalize less less_equal log logsumexp
    max maximum mean min minimum ndim not_equal one_hot ones_like permute_dimensions pool2d pow prod
    relu repeat repeat_elements reshape resize_images reverse rnn round shape sigmoid sign sin
    softmax softplus softsign sparse_categorical_crossentropy spatial_2d_padding sqrt square squeeze
    stack std stop_gradient sum switch tanh temporal_padding tile transpose var zeros_like"""


def _names_an_object(recorder: Any, frame: FrameType) -> None:
    """A trace would leave the count as it is, and so give later layers other names."""
    recorder.refuse("write", "it makes a layer, which Keras counts to name the next")


def _dense_as_one_matmul() -> list[Patch]:
    """Dense makes 30 ops on a sequence, where one will do. Other graphs are unchanged."""
    graph = tf.compat.v1.get_default_graph()

    def shortened(tensordot: Callable[..., Any]) -> Callable[..., Any]:
        def shorter(a: Any, b: Any, axes: Any, name: str | None = None) -> Any:
            is_dense = (
                tf.compat.v1.get_default_graph() is graph
                and isinstance(a, tf.Tensor)
                and isinstance(b, tf.Variable)
                and b.shape.rank == 2
                and type(axes) is list
                and axes == [[(a.shape.rank or 0) - 1], [0]]
                and a.shape.rank > 1
            )
            return tf.matmul(a, b) if is_dense else tensordot(a, b, axes, name)

        return shorter

    return [Patch(tf.compat.v2, "tensordot", shortened)]


def adapter(package: str) -> Adapter:
    return Adapter(
        entry_points=under(f"{package}.src.backend", _BACKEND)
        | under(
            f"{package}.src",
            """activations backend_config.epsilon backend_config.floatx
            backend_config.image_data_format constraints engine.base_layer engine.functional
            engine.sequential engine.training.Model.__call__ layers losses metrics
            mixed_precision.autocast_variable mixed_precision.policy.global_policy
            optimizers regularizers utils.metrics_utils""",
        ),
        plain_classes=frozenset({package}),
        notes=words(
            """_thread_local _losses _metrics_lock _obj_reference_counts_dict _saved_model_arg_spec
            _saved_model_inputs_spec _dropout_mask_cache _recurrent_dropout_mask_cache"""
        ),
        labels=words("_name _name_scope _name_scope_on_declaration _full_argspec"),
        indifferent_to_sizes=words(
            """input_spec.py:assert_input_compatibility input_spec.py:__init__
            functional.py:shape_with_no_batch_size functional.py:input_shape base_rnn.py:call
            lstm.py:call lstm.py:standard_lstm gru.py:call gru.py:standard_gru backend.py:rnn
            backend.py:set_shape backend.py:_expand_mask base_conv.py:compute_output_shape
            dense.py:call layer_normalization.py:call batch_normalization.py:call
            compile_utils.py:is_binary_or_sparse_categorical"""
        ),
        watchers={"unique_object_name": _names_an_object, "_clear_losses": keeps_books},
        while_tracing=_dense_as_one_matmul,
    )
