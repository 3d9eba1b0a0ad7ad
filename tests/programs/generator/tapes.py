"""Programs that train eagerly, through the user's own `call`, under every kind of tape."""

import tensorflow as tf
from running import KerasProgram, model_for

SCALE = [1.0]


def _own_model(keras, inner, style):
    """Its Python only computes, or does one thing that no trace would repeat."""

    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner, self.gain, self.calls = inner, 1.0, 0

        def call(self, x, training=False):
            if style == "counts":
                self.calls += tf.executing_eagerly()
            outputs = self.inner(x, training=training)
            factor = self.gain * SCALE[0]
            if style == "branches" and tf.executing_eagerly() and tf.reduce_sum(x) > 0:
                factor *= 2
            if style == "draws":
                factor += tf.random.uniform(())
            if style == "adds loss":
                self.add_loss(tf.reduce_sum(tf.nest.flatten(outputs)[0]) / 99)
            if style == "sized":
                factor *= 1 + x.shape[0] % 2
            return tf.nest.map_structure(lambda y: y * factor, outputs)

    return Own()


class TapeProgram(KerasProgram):
    def __init__(self, program):
        SCALE[0] = 1.0
        super().__init__(program)
        name, options = program["optimizer"]
        self.optimizer = getattr(self.keras.optimizers, name)(**options)
        self.mean, self.accuracy = (
            self.keras.metrics.Mean(),
            self.keras.metrics.CategoricalAccuracy(),
        )

    def model_for(self, program):
        self.inner = model = model_for(self.keras, program)
        if program["exposes"]:
            # As for a class activation map: one result is computed from another.
            model = self.keras.Model(model.input, [*model.outputs, model.layers[1].output])
        return (
            model
            if program["style"] == "library"
            else _own_model(self.keras, model, program["style"])
        )

    def _loss(self, x, heads=None):
        self.outputs = tf.nest.flatten(self.model(x, training=True))
        self.labels = self.data.labels(len(x))
        pairs = list(zip(self.losses, self.outputs, strict=False))[:heads]
        return sum([loss(self.labels, y) for loss, y in pairs] + list(self.model.losses))

    def _input(self, step):
        return tf.constant(self.data.inputs(step))

    def train(self, step):
        with tf.GradientTape() as tape:
            loss = self._loss(self._input(step))
        weights = self.model.trainable_variables
        gradients = tape.gradient(loss, weights)
        self.optimizer.apply_gradients(zip(gradients, weights, strict=True))
        self.mean.update_state(loss)
        counts = self.accuracy(self.labels, self.outputs[0]), getattr(self.model, "calls", 0)
        return loss, gradients, counts, self.mean.result(), self.model.get_weights()

    def first_head(self, step):
        x = self._input(step)
        with tf.GradientTape() as tape:
            loss = self._loss(x, heads=1)
        watched = len(tape.watched_variables())
        return watched, tape.gradient(loss, [x, self.outputs, self.model.trainable_variables])

    def penalty(self, step):
        x = self._input(step)
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                inner.watch(x)
                loss = self._loss(x)
            sources = [x] if x.dtype.is_floating else self.model.trainable_variables[-2:]
            penalty = sum(tf.reduce_sum(tf.square(each)) for each in inner.gradient(loss, sources))
        return outer.gradient(penalty, self.model.trainable_variables)

    def persistent(self, step):
        with tf.GradientTape(persistent=True) as tape:
            loss = self._loss(self._input(step))
        weights = self.model.trainable_variables
        return [tape.gradient(each, weights) for each in (loss, self.outputs[0], loss)]

    def jacobian(self, step):
        with tf.GradientTape() as tape:
            self._loss(self._input(step))
            row = self.outputs[0][0]
        return tape.jacobian(row, self.model.trainable_variables[-2:])

    def forward(self, step):
        weight = self.model.trainable_variables[-2]
        weight = weight if isinstance(weight, tf.Variable) else weight.value
        with tf.autodiff.ForwardAccumulator(weight, tf.ones_like(weight)) as accumulator:
            loss = self._loss(self._input(step))
        return accumulator.jvp(loss)

    def write_between(self, step):
        with tf.GradientTape() as tape:
            loss = self._loss(self._input(step))
        self.set_weights(step)
        return tape.gradient(loss, self.model.trainable_variables)

    def paused(self, step):
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            for weight in self.model.trainable_variables[-1:]:
                tape.watch(weight if isinstance(weight, tf.Variable) else weight.value)
            with tape.stop_recording():
                hidden = self._loss(self._input(step))
            loss = self._loss(self._input(step)) * hidden
        return tape.gradient(loss, self.model.trainable_variables)

    def freeze(self, step):
        self.inner.layers[1].trainable = not self.inner.layers[1].trainable

    def retune(self, step):
        self.optimizer.learning_rate = 0.003
        self.optimizer.clipvalue, self.model.gain = self.optimizer.clipvalue and 0.01, 0.5
        SCALE[0] += 0.25

    def change(self, step):
        model, self.model = self.model, self.inner
        super().change(step)
        self.model = model
