"""TensorFlow. Its ops become the trace, where `graph.effects` judges what they do."""

from types import FrameType
from typing import Any

import tensorflow as tf

from .contract import Adapter, under, words

_OPS = """
    array_ops array_ops_stack bincount_ops bitwise_ops check_ops clip_ops cond confusion_matrix
    control_flow_assert control_flow_case control_flow_switch_case ctc_ops custom_gradient
    embedding_ops functional_ops histogram_ops image_ops_impl linalg.linalg_impl linalg_ops
    manip_ops map_fn math_ops nn_impl nn_impl_distribute nn_ops numerics ragged random_crop_ops
    random_ops shape_util signal sort_ops sparse_ops special_math_ops stateless_random_ops
    string_ops tensor_array_ops tensor_getitem_override weak_tensor_ops while_loop
    gen_array_ops gen_bitwise_ops gen_image_ops gen_linalg_ops gen_manip_ops gen_math_ops gen_nn_ops
    gen_sparse_ops gen_special_math_ops gen_spectral_ops gen_string_ops
    lookup_ops.InitializableLookupTableBase.lookup lookup_ops.InitializableLookupTableBase.size
    lookup_ops.StaticVocabularyTable.lookup stateful_random_ops.get_global_generator"""
_DRAWS = "normal truncated_normal uniform uniform_full_int binomial make_seeds"
_OF_VARIABLES = """
    assign assign_add assign_sub gather_nd numpy read_value scatter_add scatter_nd_add
    scatter_nd_update scatter_sub scatter_update sparse_read value"""
_FRAMEWORK = """
    constant_op dtypes errors_impl indexed_slices smart_cond sparse_tensor tensor_conversion
    tensor_shape tensor.Tensor.get_shape tensor.Tensor.set_shape tensor_util.is_tf_type
    tensor_util.constant_value ops._EagerTensorBase.get_shape ops._EagerTensorBase.set_shape
    ops.name_scope_v2 ops.control_dependencies"""


def _seeds_an_op(recorder: Any, frame: FrameType) -> None:
    """Every stateful random op asks for its seed, and a traced one would get another."""
    recorder.refuse("random", "it draws from a stateful random stream")


ADAPTER = Adapter(
    entry_points=under("tensorflow.python.ops", _OPS)
    | under("tensorflow.python.ops.stateful_random_ops.Generator", _DRAWS)
    | under("tensorflow.python.ops.resource_variable_ops.BaseResourceVariable", _OF_VARIABLES)
    | under("tensorflow.python.framework", _FRAMEWORK)
    | under(
        "tensorflow.python",
        "util.nest ops.variables.Variable.get_shape module.module.method_with_name_scope",
    ),
    plain_classes=words(
        """tensorflow.python.module.module.Module tensorflow.python.trackable.base.Trackable
        tensorflow.python.trackable.autotrackable.AutoTrackable tensorflow.python.types.core
        tensorflow.python.trackable.base_delegate"""
    ),
    tracking_classes=words("tensorflow.python.trackable.data_structures"),
    value_types=(
        *(tf.Tensor, tf.Variable, tf.DType, tf.TensorShape, tf.compat.v1.Dimension, tf.TypeSpec),
        *(tf.SparseTensor, tf.RaggedTensor, tf.IndexedSlices, tf.random.Generator, tf.name_scope),
        *(tf.lookup.StaticHashTable, tf.lookup.StaticVocabularyTable),
    ),
    notes=words("_self_setattr_tracking _self_update_uid"),
    labels=words("_name _name_scope _scope_name"),
    settings=(
        ("tensorflow.python.framework.ops", "_numpy_style_type_promotion"),
        ("tensorflow.python.framework.ops", "_dtype_conversion_mode"),
        ("tensorflow.python.framework.ops", "_numpy_style_slicing"),
        ("tensorflow.python.ops.stateful_random_ops", "global_generator"),
    ),
    watchers={"get_seed": _seeds_an_op},
)
