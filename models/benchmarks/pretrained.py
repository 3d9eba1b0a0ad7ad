"""Two published models with their real weights, to see how far predictions move.

Both return class probabilities.
"""

import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from .workload import ModelError, Workload

try:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from sklearn.datasets import load_sample_images
except ImportError as missing:
    raise ModelError(f"{missing.name} is missing; install the [pretrained] extra") from None

_OPENINGS = (
    "The acting is superb",
    "The plot makes no sense",
    "It is a long film",
    "I wanted to like it",
)
_ENDINGS = (
    "and I left smiling.",
    "but the ending is slow.",
    "and little else.",
    "though some will disagree.",
)


def _download(repository: str, file: str) -> str:
    try:
        return str(hf_hub_download(repository, file))
    except Exception as error:
        raise ModelError(
            f"cannot fetch {repository} ({type(error).__name__}); check the network"
        ) from None


def _weights(repository: str) -> dict[str, Any]:
    """In TensorFlow's layouts: inputs before outputs, and a convolution's window first."""
    found = {}
    for name, value in load_file(_download(repository, "model.safetensors")).items():
        if value.dtype == np.float32:
            linear = value.ndim == 2 and "embeddings" not in name
            found[name] = tf.Variable(
                value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T if linear else value
            )
    return found


def distilbert_sst2(batch: int) -> Workload:
    repository = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    w, length, heads = _weights(repository), 32, 12
    vocabulary = Path(_download(repository, "vocab.txt")).read_text("utf-8").split("\n")

    def encode(text: str) -> list[int]:
        # Every word of these reviews is a whole entry of the vocabulary.
        words = ["[CLS]", *re.findall(r"\w+|\S", text.lower()), "[SEP]"]
        return [vocabulary.index(word) for word in words] + [0] * (length - len(words))

    reviews = itertools.cycle(map(" ".join, itertools.product(_OPENINGS, _ENDINGS)))
    tokens = tf.constant([encode(text) for text in itertools.islice(reviews, batch)])

    def linear(name: str, x: Any) -> Any:
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def norm(name: str, x: Any) -> Any:
        mean, variance = tf.nn.moments(x, -1, keepdims=True)
        return tf.nn.batch_normalization(
            x, mean, variance, w[f"{name}.bias"], w[f"{name}.weight"], 1e-12
        )

    def classify(tokens: Any) -> Any:
        at = "distilbert.embeddings"
        x = (
            tf.gather(w[f"{at}.word_embeddings.weight"], tokens)
            + w[f"{at}.position_embeddings.weight"][:length]
        )
        x, mask = norm(f"{at}.LayerNorm", x), tf.where(tokens == 0, -1e9, 0.0)[:, None, None]
        for layer in range(6):
            at = f"distilbert.transformer.layer.{layer}"
            projected = (
                tf.reshape(linear(f"{at}.attention.{name}_lin", x), (batch, length, heads, -1))
                for name in "qkv"
            )
            q, k, v = (tf.transpose(each, (0, 2, 1, 3)) for each in projected)
            mixed = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 8 + mask) @ v
            mixed = tf.reshape(tf.transpose(mixed, (0, 2, 1, 3)), x.shape)
            x = norm(f"{at}.sa_layer_norm", x + linear(f"{at}.attention.out_lin", mixed))
            hidden = tf.nn.gelu(linear(f"{at}.ffn.lin1", x))
            x = norm(f"{at}.output_layer_norm", x + linear(f"{at}.ffn.lin2", hidden))
        return tf.nn.softmax(linear("classifier", tf.nn.relu(linear("pre_classifier", x[:, 0]))))

    return Workload(tf.function(classify), [tokens], [w["pre_classifier.weight"]], batch)


def resnet18_imagenet(batch: int) -> Workload:
    w = _weights("timm/resnet18.a1_in1k")
    photos, rng = itertools.cycle(load_sample_images().images), np.random.default_rng(0)
    corners = zip(
        photos, rng.integers(200, size=batch), rng.integers(400, size=batch), strict=False
    )
    crops = np.stack([photo[y : y + 224, x : x + 224] for photo, y, x in corners]) / 255
    images = tf.constant((crops - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225), tf.float32)

    def padding(size: int) -> list[list[int]]:
        return [[0, 0], [size // 2] * 2, [size // 2] * 2, [0, 0]]

    def conv(name: str, norm: str, x: Any, stride: int = 1) -> Any:
        kernel = w[f"{name}.weight"]
        x = tf.nn.conv2d(tf.pad(x, padding(kernel.shape[0])), kernel, stride, "VALID")
        statistics = (
            w[f"{norm}.{part}"] for part in ("running_mean", "running_var", "bias", "weight")
        )
        return tf.nn.batch_normalization(x, *statistics, 1e-5)

    def classify(x: Any) -> Any:
        x = tf.nn.max_pool2d(
            tf.pad(tf.nn.relu(conv("conv1", "bn1", x, 2)), padding(3)), 3, 2, "VALID"
        )
        for stage, block in itertools.product((1, 2, 3, 4), (0, 1)):
            at, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
            y = conv(
                f"{at}.conv2", f"{at}.bn2", tf.nn.relu(conv(f"{at}.conv1", f"{at}.bn1", x, stride))
            )
            x = tf.nn.relu(
                y + (conv(f"{at}.downsample.0", f"{at}.downsample.1", x, 2) if stride > 1 else x)
            )
        return tf.nn.softmax(tf.reduce_mean(x, (1, 2)) @ w["fc.weight"] + w["fc.bias"])

    return Workload(tf.function(classify), [images], [w["conv1.weight"], w["fc.weight"]], batch)
