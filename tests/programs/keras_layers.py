"""Every Keras layer, eager and traced, forward and backward, between two products.

Saves the results, and prints the op types of each graph. Usage: keras_layers.py FILE [LAYER...]
"""

import json
import sys

import keras
import numpy as np
import tensorflow as tf

layers = keras.layers
SEQUENCE, IMAGE = (6, 4), (6, 6, 3)
# Bases, wrappers of other frameworks, and layers for text, sound or boxes: no plugin op is near.
LEFT_OUT = """Layer Wrapper InputLayer FlaxLayer JaxLayer TorchModuleWrapper TFSMLayer StringLookup
    TextVectorization MaxNumBoundingBoxes GRUCell LSTMCell SimpleRNNCell StackedRNNCells"""
ARGUMENTS = {
    "Activation": ["gelu"],
    "AlphaDropout Dropout GaussianDropout GaussianNoise SpatialDropout": [0.2],
    "AdaptiveAveragePooling AdaptiveMaxPooling AveragePooling MaxPooling RepeatVector": [2],
    "Conv ConvTranspose SeparableConv ConvLSTM": [4, 3],
    "Dense GRU LSTM SimpleRNN DepthwiseConv GroupNormalization": [2],
    "CenterCrop RandomCrop Resizing MultiHeadAttention": [4, 4],
    "Bidirectional": [lambda: layers.GRU(3)],
    "CategoryEncoding Hashing HashedCrossing": [5],
    "Cropping": [1],
    "Discretization": [[0.0, 1.0]],
    "Dot": [2],
    "EinsumDense": ["abc,cd->abd", (6, 5)],
    "Embedding ReversibleEmbedding": [5, 4],
    "GroupQueryAttention": [4, 4, 2],
    "Lambda": [lambda: lambda x: x * 2],
    "Permute": [(2, 1)],
    "Pipeline": [lambda: [layers.Rescaling(2)]],
    "RNN": [lambda: layers.StackedRNNCells([layers.LSTMCell(3), layers.SimpleRNNCell(3)])],
    "RandomBrightness RandomContrast RandomRotation RandomZoom Rescaling": [0.2],
    "RandomColorDegeneration RandomGrayscale RandomHue RandomSaturation RandomSharpness": [0.2],
    "RandomTranslation": [0.2, 0.2],
    "RandomPosterization": [4],
    "Reshape": [(4, 6)],
    "MelSpectrogram": [16, 4],
    "STFTSpectrogram": ["log", 4, 2],
    "SpectralNormalization TimeDistributed": [lambda: layers.Dense(3)],
}
PAIRS = """Add AdditiveAttention Attention Average Concatenate Dot Maximum Minimum Multiply
    Subtract HashedCrossing"""
IMAGES = (
    "Random",
    "Rand",
    "Aug",
    "Auto",
    "Center",
    "Contrast",
    "Cut",
    "Equal",
    "Mix",
    "Res",
    "Sol",
)
INTEGERS = "CategoryEncoding Hashing HashedCrossing Embedding ReversibleEmbedding IntegerLookup"


def bare_ops(x):
    """What tf-keras and hand-written models use, and no Keras 3 layer does."""
    tf.debugging.assert_less(tf.size(x) + tf.rank(x), 1000)
    tf.debugging.Assert(tf.reduce_all(x < 1000), [x])
    x = tf.concat(tf.split(tf.math.erf(x), [1, 3], -1)[::-1], -1) + tf.gather(TABLE, 1)
    x = tf.cond(x[0, 0, 0] > 0, lambda: x, lambda: -x) * tf.raw_ops.OnesLike(x=x)
    x = tf.function(lambda x: x * TABLE[0])(tf.function(tf.negative)(x))
    x = tf.raw_ops.Add(x=tf.linalg.band_part(x, -1, 0), y=tf.round(x))[:, None]
    return tf.compat.v1.nn.fused_batch_norm(x, *tf.unstack(TABLE), is_training=False)[0]


TABLE = tf.Variable(np.linspace(0.5, 2, 16, dtype=np.float32).reshape(4, 4))


def recipes(name, kind):
    if name == "Lambda":
        yield kind(bare_ops, output_shape=(1, *SEQUENCE)), SEQUENCE
    rank = next((n for n in (1, 2, 3) if f"{n}D" in name), None)
    family = name.replace(f"{rank}D", "")
    given = next((args for names, args in ARGUMENTS.items() if family in names.split()), [])
    shape = IMAGE if name.startswith(IMAGES) and name != "Reshape" else SEQUENCE
    shape = (*[4] * (rank + ("LSTM" in name)), 4) if rank else shape
    shape = {"RepeatVector": (4,), "MelSpectrogram": (64,), "STFTSpectrogram": (16, 1)}.get(
        name, shape
    )
    shape = (1,) if name in INTEGERS.split() else shape
    options = {"IntegerLookup": [{"vocabulary": [1, 2]}]}.get(name, [{}])
    if family in ("Conv", "DepthwiseConv", "Dense") and rank != 3:
        names = (
            "relu relu6 tanh sigmoid elu selu gelu silu leaky_relu softplus softmax hard_silu mish"
        )
        options += [{"activation": activation} for activation in names.split()]
    if "Conv" in family and "LSTM" not in family:
        options += [{"padding": "same", "strides": 2, "activation": "relu"}]
    if family in ("Conv", "DepthwiseConv", "SeparableConv"):
        options += [{"padding": "same", "dilation_rate": 2}]
    if family in ("AveragePooling", "MaxPooling"):
        options += [{"padding": "same", "strides": 1}]
    for each in options:
        yield kind(*(arg() if callable(arg) else arg for arg in given), **each), shape


def results(name, layer, shape):
    rng = np.random.default_rng(0)
    x = tf.constant(rng.uniform(0.1, 1, (2, *shape)), tf.float32)
    before = tf.Variable(rng.uniform(-0.5, 1, (shape[-1],) * 2).astype(np.float32))

    def forward(x, training):
        x = tf.tensordot(x, before, 1)
        x = tf.cast(tf.abs(x) * 3, tf.int32) if name in INTEGERS.split() else x
        inputs = [x, x] if name in ("MultiHeadAttention", "GroupQueryAttention") else [x]
        y = layer(*([[x, x * 2]] if name in PAIRS.split() else inputs), training=training)
        y = tf.reshape(tf.cast(y, tf.float32), (2, -1))
        return tf.matmul(y, y, transpose_b=True)

    def backward(x):
        with tf.GradientTape() as tape:
            y = forward(x, True)
        gradients = tape.gradient(y, [before, *layer.trainable_weights])
        return [y, *(tf.convert_to_tensor(each) for each in gradients if each is not None)]

    found = [forward(x, False)]
    for function in (lambda x: [forward(x, False)], backward):
        concrete = tf.function(function, autograph=False).get_concrete_function(x)
        definition = concrete.graph.as_graph_def()
        nested = (node for each in definition.library.function for node in each.node_def)
        seen.add(frozenset(node.op for node in (*definition.node, *nested)))
        found += concrete(x)
    return found


def optimizer_steps():
    """The ops of losses, metrics and optimizers are in a training step too."""
    x = np.random.default_rng(0).standard_normal((8, 4))
    for optimizer, loss, y in (
        (keras.optimizers.Adam(clipnorm=1.0), "sparse_categorical_crossentropy", np.arange(8) % 3),
        (keras.optimizers.RMSprop(), "binary_crossentropy", x[:, :3] > 0),
        (keras.optimizers.SGD(momentum=0.9), "categorical_crossentropy", np.eye(8)[:, :3]),
    ):
        model = keras.Sequential(
            [layers.Dense(3, "softmax", kernel_regularizer=keras.regularizers.L1L2(0.1, 0.1))]
        )
        model.compile(optimizer, loss, metrics=["accuracy"])
        step = tf.function(model.train_step).get_concrete_function((x, y.astype(np.float32)))
        seen.add(frozenset(op.type for op in step.graph.get_operations()))
        step((x, y.astype(np.float32)))
        yield from model.get_weights()


seen, saved = set(), {}
kinds = {
    kind: name
    for name, kind in sorted(vars(layers).items(), reverse=True)
    if isinstance(kind, type)
}
for kind in sorted(kinds, key=lambda kind: kind.__name__):
    name = {"GroupedQueryAttention": "GroupQueryAttention"}.get(kind.__name__, kind.__name__)
    if (
        issubclass(kind, keras.Layer)
        and name not in LEFT_OUT.split()
        and name in (sys.argv[2:] or [name])
    ):
        print(name, file=sys.stderr, flush=True)
        keras.utils.set_random_seed(0)
        for at, (layer, shape) in enumerate(recipes(name, kind)):
            saved |= {f"{name} {at} {i}": x for i, x in enumerate(results(name, layer, shape))}
keras.utils.set_random_seed(0)
saved |= {f"optimizers {at}": weight for at, weight in enumerate(optimizer_steps())}
np.savez(sys.argv[1], **saved)
print(json.dumps(sorted(map(sorted, seen))))
