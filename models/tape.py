"""Trains a digit reader as a tutorial would: a subclassed model, and a loop around a tape."""

import argparse
import importlib
from typing import Any

import keras
import tensorflow as tf


class Reader(keras.Model):  # type: ignore[misc]
    """A convolution and two dense layers."""

    def __init__(self) -> None:
        super().__init__()
        self.convolution = keras.layers.Conv2D(16, 3, activation="relu")
        self.flatten = keras.layers.Flatten()
        self.hidden = keras.layers.Dense(64, activation="relu")
        self.dropout = keras.layers.Dropout(0.2)
        self.scores = keras.layers.Dense(10)

    def call(self, images: Any, training: bool = False) -> Any:
        x = self.hidden(self.flatten(self.convolution(images)))
        return self.scores(self.dropout(x, training=training))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    epochs = parser.parse_args().epochs
    keras.utils.set_random_seed(0)
    # A sibling whether this runs as a file or as a module of the installed package.
    train = importlib.import_module(f"{__package__}.train" if __package__ else "train")
    images, labels, held_out_images, held_out_labels = train.digits()
    batches = tf.data.Dataset.from_tensor_slices((images, labels)).shuffle(1000).batch(32)
    model, optimizer = Reader(), keras.optimizers.Adam()
    loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    mean_loss, accuracy = keras.metrics.Mean(), keras.metrics.SparseCategoricalAccuracy()
    for epoch in range(epochs):
        mean_loss.reset_state()
        for x, y in batches:
            with tf.GradientTape() as tape:
                loss = loss_of(y, model(x, training=True))
            gradients = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
            mean_loss(loss)
        print(f"epoch {epoch + 1}: loss {mean_loss.result():.3f}")
    print(f"held-out accuracy: {accuracy(held_out_labels, model(held_out_images)):.4f}")


if __name__ == "__main__":
    main()
