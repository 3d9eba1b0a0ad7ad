"""A loop of eager calls on texts of changing lengths, with transformers 4.49 and tf-keras.

Arguments: (minilm | pipeline | generate | generate-gpt2) TEXTS [WARM_UP_SECONDS]

With `generate-xla`, a process without the hook runs `generate` as an expert would: padded, on XLA.
"""

import sys
import time

import numpy as np
import tensorflow as tf
from transformers import AutoTokenizer, TFAutoModel, TFAutoModelForCausalLM, pipeline

random, words = np.random.default_rng(0), "the cat sat on a very good bad mat today".split()
texts = [" ".join(random.choice(words, random.integers(5, 40))) for _ in range(int(sys.argv[2]))]
if sys.argv[1] == "minilm":
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, model = AutoTokenizer.from_pretrained(name), TFAutoModel.from_pretrained(name)

    def score(text: str) -> float:
        return float(np.abs(model(tokenizer(text, return_tensors="tf")).last_hidden_state).mean())
elif sys.argv[1].startswith("generate"):
    name = "openai-community/gpt2" if "gpt2" in sys.argv[1] else "distilbert/distilgpt2"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = TFAutoModelForCausalLM.from_pretrained(name)

    generate, padding = model.generate, {}
    if "xla" in sys.argv[1] and "_zentf_launch.runtime" not in sys.modules:
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
        generate = tf.function(generate, jit_compile=True)
        padding = {"padding": "max_length", "max_length": 40}

    def score(text: str) -> float:
        prompt, end = tokenizer(text, return_tensors="tf", **padding), tokenizer.eos_token_id
        tokens = generate(**prompt, min_new_tokens=24, max_new_tokens=24, pad_token_id=end)
        return float(np.sum(tokens[0, -24:]))
else:
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    classify = pipeline("sentiment-analysis", name, framework="tf")

    def score(text: str) -> float:
        return float(classify(text)[0]["score"])


warm = time.perf_counter() + float(sys.argv[3] if sys.argv[3:] else 0)
while time.perf_counter() < warm:
    score(random.choice(texts))
start = time.perf_counter()
scores = list(map(score, texts))
print(f"loop: {time.perf_counter() - start:.3f} s")
print("answer:", *(f"{each:.5f}" for each in scores[-5:]))
