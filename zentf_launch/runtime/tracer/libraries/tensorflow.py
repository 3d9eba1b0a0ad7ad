"""TensorFlow. Its ops become the trace, where `graph.effects` judges what they do."""

from types import FrameType
from typing import Any

import tensorflow as tf

from ...compat import core
from ...graph import effects
from ..loops import is_plain_recurrence
from .contract import Adapter, under, words

# Stands for the stream of eager random ops among a step's generators.
EAGER_STREAM = object()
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
    """Every stateful random op asks for its seed. Given one, its kernel keeps a stream."""
    step = recorder.record.effects
    if not step or frame.f_locals["op_seed"] is not None:
        recorder.refuse("random", "it draws from a stateful random stream")
    elif not step.hosts:
        step.draws += 1
        step.generators[id(EAGER_STREAM)] = EAGER_STREAM


def _makes_a_tape(recorder: Any, frame: FrameType) -> None:
    recorder.record.has_tape = True


def _kind_of(gradient: Any) -> str:
    return "dense" if isinstance(gradient, tf.Tensor) else type(gradient).__name__


def _takes_gradients(recorder: Any, frame: FrameType) -> Any:
    """A traced branch or loop gives zeros where eager ops give None, which an optimizer skips."""
    graph, record = core.default_graph(), recorder.record
    before = graph.get_operations() if graph.building_function else []

    def on_return(frame: FrameType, event: str, gradients: Any) -> Any:
        if event == "return" and gradients is not None and recorder.is_listening():
            record.gradients.append(tuple(map(_kind_of, gradients)))
            new = graph.get_operations()[len(before) :] if before else ()
            types = {each for op in new for each in effects.types_within(op)}
            record.differentiates_a_loop |= bool(types & effects.LOOPS)
            loops = (op for op in before if op.type in effects.LOOPS and types & effects.LOOPS)
            if types & effects.BRANCHES or not all(map(is_plain_recurrence, loops)):
                recorder.refuse("gradient", "a gradient would pass through a branch or a loop")
        return on_return

    frame.f_trace_lines = False
    return on_return


ADAPTER = Adapter(
    entry_points=under("tensorflow.python.ops", _OPS)
    | under("tensorflow.python.ops.stateful_random_ops.Generator", _DRAWS)
    | under("tensorflow.python.ops.resource_variable_ops.BaseResourceVariable", _OF_VARIABLES)
    | under("tensorflow.python.framework", _FRAMEWORK)
    | under(
        "tensorflow.python",
        "util.nest ops.variables.Variable.get_shape module.module.method_with_name_scope"
        " eager.backprop.GradientTape",
    ),
    plain_classes=words(
        """tensorflow.python.module.module.Module tensorflow.python.trackable.base.Trackable
        tensorflow.python.trackable.autotrackable.AutoTrackable tensorflow.python.types.core
        tensorflow.python.trackable.base_delegate
        tensorflow.python.framework.composite_tensor"""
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
    watchers={
        "get_seed": _seeds_an_op,
        "push_new_tape": _makes_a_tape,
        "imperative_grad": _takes_gradients,
        # In a graph, a library may use this in place of a tape.
        "gradients_v2": _takes_gradients,
    },
)
