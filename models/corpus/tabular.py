"""Searches, explanations, recommenders and forecasts, on scikit-learn's data or on seeded data."""

import tempfile
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.preprocessing import minmax_scale


def _rows(load: Any) -> tuple[Any, Any]:
    tf.keras.utils.set_random_seed(0)
    x, y = (minmax_scale(each).astype("float32") for each in load(return_X_y=True))
    return x, y


def _classifier(width: int = 64, rate: float = 1e-3) -> Any:
    keras, dense = tf.keras, tf.keras.layers.Dense
    model = keras.Sequential([keras.Input((30,)), dense(width, "relu"), dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(rate), "binary_crossentropy")
    return model


def search() -> Any:
    import keras_tuner

    def build(choices: Any) -> Any:
        return _classifier(choices.Int("width", 32, 128, 32), choices.Choice("rate", [1e-3, 3e-4]))

    x, y = _rows(load_breast_cancer)
    with tempfile.TemporaryDirectory() as folder:
        tuner = keras_tuner.RandomSearch(build, "val_loss", 6, seed=1, directory=folder)
        tuner.search(x, y, epochs=12, validation_split=0.2, verbose=0)
        return [trial.score for trial in tuner.oracle.get_best_trials(6)]


def kernel_shap() -> Any:
    import shap

    (x, y), model = _rows(load_breast_cancer), _classifier()
    model.fit(x, y, epochs=5, verbose=0)
    explainer = shap.KernelExplainer(lambda rows: model.predict(rows, verbose=0)[:, 0], x[:20])
    return np.abs(explainer.shap_values(x[20:28], l1_reg=0, silent=True)).sum(1)


def gradient_shap() -> Any:
    import shap

    (x, y), model = _rows(load_breast_cancer), _classifier()
    model.fit(x, y, epochs=5, verbose=0)
    function = tf.keras.Model(model.inputs, model.outputs[0])
    return np.abs(shap.GradientExplainer(function, x).shap_values(x[:400], rseed=0)).sum(0)


def forecast() -> Any:
    from tcn import TCN

    tf.keras.utils.set_random_seed(0)
    series = np.sin(np.arange(1100) / 7) + np.random.normal(0, 0.1, 1100)
    windows = np.lib.stride_tricks.sliding_window_view(series, 49)[..., None]
    body = TCN(nb_filters=24, dilations=(1, 2, 4, 8))
    model = tf.keras.Sequential([tf.keras.Input((48, 1)), body, tf.keras.layers.Dense(1)])
    model.compile(tf.keras.optimizers.Adam(1e-4), "mse")
    return model.fit(windows[:, :-1], windows[:, -1], epochs=20, verbose=0).history["loss"]


def lattice() -> Any:
    import tensorflow_lattice as tfl

    x, y = _rows(load_diabetes)
    keypoints = {"pwl_calibration_input_keypoints": np.linspace(0, 1, 8).tolist()}
    features = [tfl.configs.FeatureConfig(f"x{at}", **keypoints) for at in range(6)]
    config = tfl.configs.CalibratedLatticeConfig(features, output_initialization=[0.0, 1.0])
    model = tfl.premade.CalibratedLattice(config)
    model.compile(tf.keras.optimizers.Adam(1e-3), "mse")
    return model.fit(list(x.T[:6]), y, epochs=300, verbose=0).history["loss"][::30]


def retrieval() -> Any:
    import tensorflow_recommenders as tfrs

    class TwoTowers(tfrs.Model):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.users, self.items = (tf.keras.layers.Embedding(size, 32) for size in (1000, 1700))
            self.task = tfrs.tasks.Retrieval()

        def compute_loss(self, features: Any, training: bool = False) -> Any:
            return self.task(self.users(features["user"]), self.items(features["item"]))

    tf.keras.utils.set_random_seed(0)
    users = np.random.randint(1000, size=100_000)
    ratings = {"user": users, "item": (users + np.random.geometric(0.05, len(users))) % 1700}
    model = TwoTowers()
    model.compile(optimizer=tf.keras.optimizers.Adagrad(0.1))
    batches = tf.data.Dataset.from_tensor_slices(ratings).batch(512).cache()
    return model.fit(batches, epochs=15, verbose=0).history["loss"]
