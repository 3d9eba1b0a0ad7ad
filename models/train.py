"""Trains a small convolutional network with attention to read handwritten digits.

The data is the UCI "Optical Recognition of Handwritten Digits" test set (E. Alpaydin and
C. Kaynak), which scikit-learn ships.
"""

import argparse
import sys
from typing import Any

import keras
import numpy as np

try:
    from sklearn.datasets import load_digits
except ImportError:
    sys.exit("this example reads its data from scikit-learn; run: pip install scikit-learn")


def digits() -> tuple[Any, Any, Any, Any]:
    """Training images and labels, then the held-out ones."""
    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))
    images, labels = (data.images[order, ..., None] / 16).astype("float32"), data.target[order]
    return images[:1408], labels[:1408], images[1408:], labels[1408:]


def trained(epochs: int, verbose: int = 0) -> Any:
    keras.utils.set_random_seed(0)
    layers = keras.layers
    image = keras.Input((8, 8, 1))
    x = layers.Conv2D(32, 3, padding="same", activation="relu")(image)
    x = layers.Conv2D(64, 3, strides=2, padding="same", activation="relu")(x)
    x = layers.Reshape((16, 64))(x)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
    model = keras.Model(image, layers.Dense(10, activation="softmax")(layers.Flatten()(x)))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    images, labels, _, _ = digits()
    model.fit(images, labels, batch_size=32, epochs=epochs, verbose=verbose)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--save", metavar="FILE.keras", help="keep the model, for infer.py")
    args = parser.parse_args()
    model = trained(args.epochs, verbose=2)
    _, accuracy = model.evaluate(*digits()[2:], verbose=0)
    print(f"held-out accuracy: {accuracy:.4f}")
    if args.save:
        model.save(args.save)


if __name__ == "__main__":
    main()
