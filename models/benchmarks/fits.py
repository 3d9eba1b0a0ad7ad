"""`fit` on arrays. One run of a case is eight steps; `programs/fits.py` times a whole fit."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np

from . import heavy
from .vision import calibrated
from .workload import Workload

layers = keras.layers


class Task(NamedTuple):
    model: Any
    x: Any
    epochs: int
    # Whether every back end of Keras gives the same losses, as none of them draws a number.
    is_portable: bool = False


def _noise(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


def _tabular() -> Task:
    hidden = [
        layer
        for units in (128, 64)
        for layer in (layers.Dense(units, "relu"), layers.BatchNormalization(), layers.Dropout(0.2))
    ]
    return Task(keras.Sequential([keras.Input((40,)), *hidden]), _noise(20000, 40), 15)


def _transfer() -> Task:
    backbone = keras.applications.MobileNetV2((96, 96, 3), include_top=False, weights=None)
    calibrated(backbone).trainable = False
    head = [layers.GlobalAveragePooling2D(), layers.Dropout(0.2)]
    return Task(keras.Sequential([backbone, *head]), _noise(1024, 96, 96, 3), 6)


def _text() -> Task:
    body = [keras.Input((60,), dtype="int32"), layers.Embedding(5000, 64), layers.LSTM(64)]
    ids = np.random.default_rng(0).integers(5000, size=(4096, 60), dtype=np.int32)
    return Task(keras.Sequential([*body, layers.Dropout(0.2)]), ids, 7)


def _cnn() -> Task:
    body = [keras.Input((28, 28, 1))]
    for filters in (32, 64):
        body += [layers.Conv2D(filters, 3, activation="relu"), layers.MaxPooling2D()]
    body += [layers.Flatten(), layers.Dropout(0.5)]
    return Task(keras.Sequential(body), _noise(8192, 28, 28, 1), 6)


def _portable(body: Any, rows: int, epochs: int) -> Task:
    return Task(keras.Sequential([body]), _noise(rows, *body.input_shape[1:]), epochs, True)


TASKS: dict[str, Callable[[], Task]] = {
    "tabular": _tabular,
    "transfer": _transfer,
    "text": _text,
    "cnn": _cnn,
    "residual": lambda: _portable(heavy.residual(layers.Conv2D), 2048, 4),
    "separable": lambda: _portable(heavy.residual(layers.SeparableConv2D), 2048, 10),
    "transformer": lambda: _portable(heavy.transformer(), 2048, 6),
}


def compiled(name: str) -> tuple[Task, Any]:
    keras.utils.set_random_seed(0)
    task = TASKS[name]()
    task.model.add(layers.Dense(4, "softmax"))
    if task.is_portable:
        heavy.draw_weights(task.model)
    # At the usual rate, rounding grows in the deep models until no two runs agree.
    optimizer = keras.optimizers.Adam(1e-4 if task.is_portable else 1e-3)
    task.model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    # Which quarter of its values is the largest: something that each of these can learn.
    return task, task.x.reshape(len(task.x), 4, -1).mean(2).argmax(1)


def _epoch(name: str, batch: int) -> Workload:
    (model, x, _, is_portable), y = compiled(name)
    rows = min(len(x), 8 * batch)

    def fit() -> Any:
        history = model.fit(x[:rows], y[:rows], batch, verbose=0, shuffle=not is_portable)
        return np.array(history.history["loss"])

    model.build((None, *x.shape[1:]))
    model.optimizer.build(model.trainable_weights)
    state = [*model.variables, *model.optimizer.variables]
    return Workload(fit, [], model.trainable_weights, rows, state=state)


fit_tabular, fit_transfer = partial(_epoch, "tabular"), partial(_epoch, "transfer")
fit_text, fit_cnn = partial(_epoch, "text"), partial(_epoch, "cnn")
fit_residual, fit_separable = partial(_epoch, "residual"), partial(_epoch, "separable")
fit_transformer = partial(_epoch, "transformer")
