"""Runs a program, and returns all that it could have seen: values, attachments and error types."""

import importlib

import numpy as np
import python_running
import tensorflow as tf

CHANNELS, WORDS, CLASSES = 3, 11, 3


def _pooled(op, padding):
    return lambda x, n: op(x, 1 + n % 3, 1 + n // 3, padding)


def _convolved(padding):
    def convolve(x, n):
        shape = 1 + n % 3, 1 + n % 3, x.shape[-1], CHANNELS
        kernel = np.cos(np.arange(np.prod(shape), dtype="float32")).reshape(shape) / 3
        return tf.nn.conv2d(x, kernel, 1 + n // 3, padding)

    return convolve


SEQUENCE_OPS = {
    "step": lambda x, n: x[:, n][:, None],
    "last": lambda x, n: x[:, -n][:, None],
    "window": lambda x, n: tf.slice(x, [0, 1, 0], [-1, n, -1]),
    "backwards": lambda x, n: x[:, -n::-1],
    "middle": lambda x, n: x[:, n:-n],
    "every": lambda x, n: x[:, ::n],
    "mean": lambda x, n: tf.reduce_mean(x, 1, keepdims=True),
    "max": lambda x, n: tf.reduce_max(x, 1, keepdims=True),
    "softmax": lambda x, n: tf.nn.softmax(x, 1),
    "cumsum": lambda x, n: tf.cumsum(x, 1, exclusive=n > 3, reverse=n % 2 == 0),
    "groups": lambda x, n: tf.reduce_sum(tf.reshape(x, [tf.shape(x)[0], -1, n, x.shape[2]]), 2),
    "halves": lambda x, n: tf.subtract(*tf.split(x, 2, 1)),
    "shifted sum": lambda x, n: x[:, :n] + x[:, n : 2 * n],
    "attention": lambda x, n: tf.nn.softmax(tf.matmul(x, x, transpose_b=True)) @ x,
    "mirror": lambda x, n: tf.pad(x, [[0, 0], [n, 1], [0, 0]], "REFLECT"),
    "gather": lambda x, n: tf.gather(x, [0, n], axis=1),
    "positions": lambda x, n: x + tf.cast(tf.range(tf.shape(x)[1]) % n, x.dtype)[:, None],
    "tile": lambda x, n: tf.tile(x, [1, 1 + n % 2, 1]),
    "positive": lambda x, n: tf.boolean_mask(x, tf.reduce_sum(x, (0, 2)) > 0.1 * n, axis=1),
    "project": lambda x, n: tf.tanh(x @ (np.eye(CHANNELS, dtype="float32") + 0.1 * n)),
}
IMAGE_OPS = {
    "pad": lambda x, n: tf.pad(x, [[0, 0], [n // 2, 1], [1, n // 3], [0, 0]]),
    "pad evenly": lambda x, n: tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]),
    "same": _convolved("SAME"),
    "valid": _convolved("VALID"),
    "average": _pooled(tf.nn.avg_pool2d, "SAME"),
    "maximum": _pooled(tf.nn.max_pool2d, "SAME"),
    "valid maximum": _pooled(tf.nn.max_pool2d, "VALID"),
    "crop": lambda x, n: x[:, n:, : n + 2],
    "halve": lambda x, n: tf.image.resize(x, tf.shape(x)[1:3] // 2),
    "resize": lambda x, n: tf.image.resize(x, [n + 2, 5], "nearest"),
    "transposed sum": lambda x, n: x + tf.transpose(x, (0, 2, 1, 3)),
    "blocks": lambda x, n: tf.space_to_batch(x, [1 + n % 2, 2], [[0, 0], [0, 0]]),
}
SHAPES = {
    "image": (None, None, CHANNELS),
    "sequence": (None, CHANNELS),
    "ids": (None,),
    "rows": (CHANNELS,),
}


def seen(value):
    """As NumPy arrays, with whatever Keras has hung on a tensor."""
    if isinstance(value, dict):
        return {name: seen(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [type(value).__name__, *map(seen, value)]
    if isinstance(value, tf.IndexedSlices):
        return ["slices", seen(tf.convert_to_tensor(value))]
    if isinstance(value, tf.Tensor):
        hung = (getattr(value, name, None) for name in ("_keras_mask", "_keras_logits"))
        return ["tensor", *(x if x is None else np.array(x) for x in (value, *hung))]
    return value if value is None or isinstance(value, str) else np.array(value)


class Data:
    """The same inputs on both sides."""

    def __init__(self, program):
        self._rng, self._given = np.random.default_rng(program["seed"]), program["given"]
        self._factor = np.float32(1 + program.get("nudge", 0) * np.finfo("float32").eps)

    def inputs(self, step):
        sizes, values = iter(step["sizes"]), step.get("values", "usual")
        shape = [next(sizes), *(size or next(sizes) for size in SHAPES[self._given])]
        if self._given == "ids":
            return self._rng.integers(WORDS + (values == "nan"), size=shape, dtype="int32")
        x = self.noise(shape) * np.float32({"large": 30, "zeros": 0}.get(values, 1))
        if values == "nan" and x.size:
            x.flat[0] = np.nan
        return x * self._factor

    def noise(self, shape):
        return self._rng.standard_normal(shape, "float32")

    def labels(self, rows):
        return np.eye(CLASSES, dtype="float32")[self._rng.integers(CLASSES, size=rows)]


def layer_for(keras, name, options):
    """A function of one tensor."""
    layers = keras.layers
    if name == "Residual":
        return lambda x: layers.Add()([x, layers.Dense(x.shape[-1], "tanh")(x)])
    if name == "SelfAttention":
        return lambda x: layers.MultiHeadAttention(2, 2)(x, x, **options)
    return getattr(layers, name)(**options)


def model_for(keras, program):
    given, layers = program["given"], keras.layers
    x = inputs = keras.Input(SHAPES[given], dtype="int32" if given == "ids" else "float32")
    if given == "ids":
        x = layers.Embedding(WORDS, CHANNELS, mask_zero=program["masks"])(x)
    for name, options in program["layers"]:
        x = layer_for(keras, name, options)(x)
    if program["heads"] and (rank := len(x.shape) - 2):
        x = getattr(layers, f"GlobalAveragePooling{rank}D")()(x)
    heads = [
        layers.Dense(CLASSES, each, name=f"head{at}")(x) for at, each in enumerate(program["heads"])
    ]
    return keras.Model(inputs, heads if len(heads) > 1 else (heads or [x])[0])


LOSSES = {
    "softmax": "CategoricalCrossentropy",
    "sigmoid": "BinaryCrossentropy",
    "linear": "MeanSquaredError",
}


class KerasProgram:
    def __init__(self, program):
        self.keras = keras = importlib.import_module(program["package"])
        keras.backend.clear_session()
        keras.utils.set_random_seed(program["seed"])
        self.data, self.model = Data(program), self.model_for(program)
        self.losses = [getattr(keras.losses, LOSSES[each])() for each in program["heads"]]
        for layer in self.model.layers[:-2] if program.get("frozen") else ():
            layer.trainable = False
        if program["kind"] == "loops":
            self.model.compile("sgd", self.losses if len(self.losses) > 1 else self.losses[0])

    def model_for(self, program):
        return model_for(self.keras, program)

    def call(self, step):
        return self.model(self.data.inputs(step))

    def loss(self, step):
        outputs = tf.nest.flatten(self.call(step))
        labels = self.data.labels(step["sizes"][0])
        return [loss(labels, each) for loss, each in zip(self.losses, outputs, strict=False)]

    def write(self, step):
        for weight in self.model.trainable_weights[:1]:
            weight.assign(weight + self.data.noise(weight.shape) / 4)

    def set_weights(self, step):
        self.model.set_weights([each * each.dtype.type(1.25) for each in self.model.get_weights()])

    def change(self, step):
        for layer in self.model.layers[1:]:
            for name, value in {
                "activation": self.keras.activations.softsign,
                "epsilon": 0.5,
            }.items():
                if hasattr(layer, name):
                    return setattr(layer, name, value)

    def _labelled(self, step):
        labels = [self.data.labels(step["sizes"][0]) for _ in self.losses]
        return self.data.inputs(step), labels if len(labels) > 1 else labels[0], step["batch"]

    def predict(self, step):
        return self.model.predict(self.data.inputs(step), step["batch"], verbose=0)

    def evaluate(self, step):
        return self.model.evaluate(*self._labelled(step), verbose=0, return_dict=True)

    def fit(self, step):
        x, y, batch = self._labelled(step)
        few = tf.nest.map_structure(lambda each: each[: 3 * batch + 1], (x, y))
        return self.model.fit(*few, batch, verbose=0).history, self.model.get_weights()


class FunctionProgram:
    def __init__(self, program):
        self.data = Data(program)
        self.weights = tf.Variable(self.data.noise((CHANNELS, CHANNELS)) / 2)
        ops = IMAGE_OPS | SEQUENCE_OPS

        def function(x):
            x = tf.tanh(x @ self.weights)
            for name, options in program["layers"]:
                x = ops[name](x, **options)
            return x

        spec = tf.TensorSpec((None, *SHAPES[program["given"]]))
        self.function = tf.function(function, input_signature=[spec], autograph=False)

    def call(self, step):
        return self.function(self.data.inputs(step))

    def write(self, step):
        self.weights.assign(self.data.noise(self.weights.shape) / 2)


def run(program):
    """One finding for each step."""
    from tapes import TapeProgram

    if program["kind"] in ("python", "step"):
        return python_running.run(program)
    runner = {"function": FunctionProgram, "tape": TapeProgram}.get(program["kind"], KerasProgram)
    try:
        running = runner(program)
    except Exception as error:
        return [type(error).__name__]
    found = []
    for step in program["steps"]:
        try:
            found.append(seen(getattr(running, step["do"])(step)))
        except Exception as error:
            found.append(type(error).__name__)
    return found
