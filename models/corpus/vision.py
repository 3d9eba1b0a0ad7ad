"""Image models. Those of `keras.applications` and TF-Slim have seeded weights."""

import tempfile
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits, load_sample_images


def _crops(count: int, side: int) -> Any:
    rng, photos = np.random.default_rng(0), load_sample_images().images
    corners = rng.integers(427 - side, size=(count, 2))
    return np.array(
        [photos[at % 2][y : y + side, x : x + side] for at, (y, x) in enumerate(corners)]
    )


def _seeded_keras() -> Any:
    import keras

    keras.utils.set_random_seed(0)
    return keras


def vit(name: str) -> Any:
    from transformers import AutoImageProcessor, TFAutoModelForImageClassification

    process = AutoImageProcessor.from_pretrained(name)
    model = TFAutoModelForImageClassification.from_pretrained(name)
    return [np.max(model(**process(x, return_tensors="tf")).logits) for x in _crops(25, 300)]


def faces() -> Any:
    from matplotlib.cbook import get_sample_data
    from mtcnn import MTCNN
    from PIL import Image

    detector, portrait = MTCNN(), Image.open(get_sample_data("grace_hopper.jpg"))
    pictures = (np.asarray(portrait.rotate(angle / 2)) for angle in range(-20, 20))
    return [detector.detect_faces(each)[0]["confidence"] for each in pictures]


def convnext() -> Any:
    model = _seeded_keras().applications.ConvNeXtTiny(weights=None, classifier_activation=None)
    return model.predict(_crops(64, 224), batch_size=8, verbose=0).max(1)


def saved_model() -> Any:
    model = _seeded_keras().applications.ResNet50V2(weights=None, classifier_activation=None)
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder, verbose=False)
        served = tf.saved_model.load(folder)
    return [np.max(served.serve(x[None] / np.float32(255))) for x in _crops(200, 224)]


def transfer_learning() -> Any:
    keras = _seeded_keras()
    base = keras.applications.MobileNetV2((96, 96, 3), include_top=False, weights=None)
    base.trainable = False
    head = keras.layers.GlobalAveragePooling2D(), keras.layers.Dropout(0.2), keras.layers.Dense(1)
    model = keras.Sequential([keras.layers.Rescaling(1 / 127.5, -1), base, *head])
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    return model.fit(_crops(640, 96), np.arange(640) % 3 == 0, epochs=5, verbose=0).history["loss"]


def grad_cam() -> Any:
    from tf_keras_vis.gradcam import Gradcam
    from tf_keras_vis.utils.scores import CategoricalScore

    model = _seeded_keras().applications.VGG16(
        weights=None, input_shape=(64, 64, 3), classifier_activation=None
    )
    explain = Gradcam(model)
    return [explain(CategoricalScore(1), x.astype("float32")).mean() for x in _crops(60, 64)]


def slim_resnet() -> Any:
    from tf_slim.nets import resnet_v1

    v1 = tf.compat.v1
    v1.disable_eager_execution()
    v1.set_random_seed(0)
    pictures = v1.placeholder(tf.float32, (None, 224, 224, 3))
    # Its usual scope adds a batch norm that TensorFlow 2.21 can no longer import.
    scores, _ = resnet_v1.resnet_v1_50(pictures, 1000, is_training=False)
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        return [session.run(scores, {pictures: x[None]}).max() for x in _crops(150, 224)]


def _sonnet_training(model: Any, epochs: int, compiled: Any) -> Any:
    import sonnet as snt

    optimizer, (x, y) = snt.optimizers.SGD(0.02), load_digits(return_X_y=True)
    pictures = (x / 16).reshape(-1, 8, 8, 1).astype("float32")
    batches = tf.data.Dataset.from_tensor_slices((pictures, y)).batch(32, drop_remainder=True)

    def step(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    run = compiled(step)
    return [np.mean([run(*batch) for batch in batches]) for _ in range(epochs)]


def sonnet_mlp() -> Any:
    import sonnet as snt

    tf.random.set_seed(0)
    model = snt.Sequential([snt.Flatten(), snt.nets.MLP([256, 256, 10])])
    return _sonnet_training(model, 30, lambda step: step)


def sonnet_cnn() -> Any:
    import sonnet as snt

    tf.random.set_seed(0)
    body = snt.Conv2D(32, 3), tf.nn.relu, snt.Conv2D(64, 3), tf.nn.relu
    return _sonnet_training(snt.Sequential([*body, snt.Flatten(), snt.Linear(10)]), 40, tf.function)
