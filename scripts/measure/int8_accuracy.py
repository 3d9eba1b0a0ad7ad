"""Compares a pretrained model under `zentf-run --int8` with fp32, on inputs that it has not seen.

Usage: zentf-run --int8 --jit off int8_accuracy.py (resnet18 | resnet50) FOLDER_OF_PHOTOS
       zentf-run --int8 --jit off int8_accuracy.py (sentiment | minilm) TEXT_FILE

Every challenger is made to win its race, so that int8's accuracy shows where it gains nothing too.
XLA is turned off, as it would win as well.
It needs transformers 4.49 and tf-keras, and the `pretrained` extra.
"""

import re
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image
from transformers import AutoTokenizer, TFAutoModel, TFAutoModelForImageClassification
from transformers import TFAutoModelForSequenceClassification as Classifier
from zentf_launch.models.benchmarks.pretrained import resnet18_imagenet

import zentf_launch

SEEN, UNSEEN, LONGEST_WAIT, TOKENS = 60, 300, 240, 16
name, source, rng = sys.argv[1], Path(sys.argv[2]), np.random.default_rng(0)


def crop(photo: Image.Image) -> np.ndarray:
    side = int(min(photo.size) * rng.uniform(0.6, 1))
    x, y = (int(rng.integers(size - side + 1)) for size in photo.size)
    pixels = np.asarray(photo.crop((x, y, x + side, y + side)).resize((224, 224)))[None] / 255
    return ((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).astype("float32")


if name.startswith("resnet"):
    photos = [Image.open(path).convert("RGB") for path in sorted(source.iterdir())]
    # No photo is on both sides.
    seen, unseen = (
        [crop(part[at % len(part)]) for at in range(count)]
        for part, count in ((photos[::3], SEEN), (photos[1::3] + photos[2::3], UNSEEN))
    )
    if name == "resnet18":
        run = resnet18_imagenet(1).function
    else:
        model = TFAutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
        run = tf.function(lambda x: model(tf.transpose(x, (0, 3, 1, 2))).logits)
else:
    repository = {
        "sentiment": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    }[name]
    model = (Classifier if name == "sentiment" else TFAutoModel).from_pretrained(repository)
    sentences = re.findall(r"[A-Z][a-z ,']{25,70}[.!]", " ".join(source.read_text().split()))
    chosen = rng.choice(sorted(set(sentences)), SEEN + UNSEEN, replace=False).tolist()
    tokenize = AutoTokenizer.from_pretrained(repository)
    rows = tokenize(chosen, padding="max_length", truncation=True, max_length=TOKENS)["input_ids"]
    seen, unseen = np.split(np.array(rows, "int32")[:, None], [SEEN])

    @tf.function
    def run(ids: tf.Tensor) -> tf.Tensor:
        found = model(ids, attention_mask=(mask := tf.minimum(ids, 1)))[0]
        weights = tf.cast(mask, tf.float32)[..., None]
        return found if name == "sentiment" else tf.reduce_sum(found * weights, 1)


race = sys.modules["_zentf_launch.runtime.selection.race"].Race
race.challenger_wins, race.speed_up = lambda self: True, 2.0
end = time.monotonic() + LONGEST_WAIT
while not any(row.precision == "int8" for row in zentf_launch.report().calls):
    if time.monotonic() > end:
        sys.exit(f"it stayed in fp32:\n{zentf_launch.report()}")
    list(map(run, seen))
found = np.concatenate([run(each) for each in unseen])
print(zentf_launch.report())
zentf_launch.disable()
wanted = np.concatenate([run(each) for each in unseen])
sizes = np.linalg.norm(wanted, axis=1)
cosines = (found * wanted).sum(1) / np.linalg.norm(found, axis=1) / sizes
in_int8 = np.linalg.norm(found - wanted, axis=1) > 1e-5 * sizes
print(f"{len(wanted)} inputs, {in_int8.mean():.0%} of them answered in int8")
print(f"top labels that agree: {np.mean(found.argmax(1) == wanted.argmax(1)):.1%}")
print(f"cosine: {cosines.mean():.4f} on average, {cosines.min():.4f} at worst")
