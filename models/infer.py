"""Reads held-out handwritten digits with the network of train.py."""

import argparse
import importlib
import time

import keras
import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", metavar="FILE.keras", help="from train.py --save; else trains one"
    )
    args = parser.parse_args()
    # A sibling whether this runs as a file or as a module of the installed package.
    train = importlib.import_module(f"{__package__}.train" if __package__ else "train")
    model = keras.saving.load_model(args.model) if args.model else train.trained(epochs=5)
    _, _, images, labels = train.digits()
    start = time.perf_counter()
    # One at a time, as a service would get them.
    read = np.array([model.predict(image[None], verbose=0).argmax() for image in images])
    seconds = time.perf_counter() - start
    print("written:", *labels[:20])
    print("read:   ", *read[:20])
    print(f"accuracy: {(read == labels).mean():.4f} on {len(labels)} digits in {seconds:.2f} s")


if __name__ == "__main__":
    main()
