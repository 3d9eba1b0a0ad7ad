"""Hugging Face's speech models, with their real weights, on made-up sounds."""

from typing import Any

import numpy as np
import transformers as hf

_RATE = 16_000


def _sounds(count: int) -> list[Any]:
    """Vowel-like hums of two to four seconds."""
    rng, found = np.random.default_rng(0), []
    for pitch in rng.uniform(100, 220, count):
        t = np.arange(int(_RATE * rng.uniform(2, 4))) / _RATE
        overtones = sum(np.sin(2 * np.pi * pitch * n * t) * rng.random() / n for n in range(1, 12))
        found.append((0.1 * overtones * np.sin(6 * t) ** 2).astype("float32"))
    return found


def whisper(name: str) -> Any:
    process = hf.AutoProcessor.from_pretrained(name)
    model = hf.TFWhisperForConditionalGeneration.from_pretrained(name)
    inputs = (process(each, sampling_rate=_RATE, return_tensors="tf") for each in _sounds(8))
    lengths = {"min_new_tokens": 12, "max_new_tokens": 12}
    return np.concatenate([model.generate(x.input_features, **lengths)[0] for x in inputs])


def wav2vec2(name: str) -> Any:
    process = hf.AutoProcessor.from_pretrained(name)
    model = hf.TFWav2Vec2ForCTC.from_pretrained(name)
    inputs = (process(each, sampling_rate=_RATE, return_tensors="tf") for each in _sounds(12))
    return [np.abs(model(each.input_values).logits).mean() for each in inputs]
