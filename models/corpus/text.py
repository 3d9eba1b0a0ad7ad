"""Hugging Face's text models, with their real weights."""

from typing import Any

import numpy as np
import tensorflow as tf
import transformers as hf

_PEOPLE = "Ada Lovelace", "The old captain", "A student from Lisbon", "My neighbour"
_DEEDS = "praised", "could not finish", "wrote a long letter about", "was bored by", "paid for"
_THINGS = "the film", "a small hotel near the station in Vienna", "the new bridge", "dinner"


def _texts(count: int, most_sentences: int = 4) -> list[str]:
    rng = np.random.default_rng(0)

    def sentence() -> str:
        return " ".join(rng.choice(each) for each in (_PEOPLE, _DEEDS, _THINGS)) + "."

    lengths = rng.integers(1, most_sentences + 1, count)
    return [" ".join(sentence() for _ in range(length)) for length in lengths]


def sentiment(name: str) -> Any:
    classify = hf.pipeline("sentiment-analysis", name, framework="tf")
    return [classify(text)[0]["score"] for text in _texts(100)]


def entities(name: str) -> Any:
    recognise = hf.pipeline("ner", name, framework="tf")
    return [len(recognise(text)) for text in _texts(40)]


def questions(name: str) -> Any:
    answer = hf.pipeline("question-answering", name, framework="tf")
    return [answer(question="Who paid?", context=text)["start"] for text in _texts(60, 8)]


def embeddings(name: str) -> Any:
    tokenize, model = hf.AutoTokenizer.from_pretrained(name), hf.TFAutoModel.from_pretrained(name)
    found = []
    for batch in np.reshape(_texts(800), (-1, 8)).tolist():
        inputs = tokenize(batch, padding=True, return_tensors="tf")
        mask = tf.cast(inputs["attention_mask"], tf.float32)[..., None]
        found.append(tf.reduce_sum(model(**inputs)[0] * mask, 1) / tf.reduce_sum(mask, 1))
    return np.abs(found).mean((1, 2))


def reranking(name: str) -> Any:
    tokenize = hf.AutoTokenizer.from_pretrained(name)
    model = hf.TFAutoModelForSequenceClassification.from_pretrained(name)
    pairs = (tokenize("who liked the film?", text, return_tensors="tf") for text in _texts(120))
    return [20 + float(model(**pair).logits[0, 0]) for pair in pairs]


def _generated(model: Any, name: str, prompts: list[str]) -> Any:
    tokenize = hf.AutoTokenizer.from_pretrained(name)
    inputs = (tokenize(prompt, return_tensors="tf") for prompt in prompts)
    return np.concatenate([model.generate(**each, max_new_tokens=20)[0] for each in inputs])


def continuation(name: str) -> Any:
    return _generated(hf.TFAutoModelForCausalLM.from_pretrained(name), name, _texts(6, 2))


def translation(name: str) -> Any:
    prompts = [f"translate English to German: {text}" for text in _texts(6, 1)]
    return _generated(hf.TFAutoModelForSeq2SeqLM.from_pretrained(name), name, prompts)


def fine_tuning(name: str) -> Any:
    hf.set_seed(0)
    tokenize, texts = hf.AutoTokenizer.from_pretrained(name), _texts(256, 2)
    model = hf.TFAutoModelForSequenceClassification.from_pretrained(name)
    model.compile(hf.AdamWeightDecay(2e-5))
    inputs = dict(tokenize(texts, padding=True, return_tensors="np"))
    labels = np.array(["praised" in text for text in texts], int)
    return model.fit(inputs, labels, batch_size=16, epochs=2, verbose=0).history["loss"]
