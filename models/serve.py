"""An HTTP service that classifies one row of 64 numbers for each request.

    zentf-run gunicorn -w 2 --chdir models serve:app
    curl localhost:8000/predict -H 'Content-Type: application/json' -d '{"row": [0.5, ...]}'

MODEL names a .keras file with 64 inputs, such as train.py's. Without it the weights are seeded.
"""

import os
from typing import Any

import keras
import numpy as np
from flask import Flask, request


def _model() -> Any:
    if path := os.environ.get("MODEL"):
        return keras.saving.load_model(path)
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(256, "relu") for _ in range(2)]
    return keras.Sequential([keras.Input((64,)), *hidden, keras.layers.Dense(10, "softmax")])


app, model = Flask(__name__), _model()


@app.post("/predict")
def predict() -> Any:
    try:
        row = np.array(request.get_json()["row"], np.float32).reshape(1, *model.input_shape[1:])
    except (KeyError, TypeError, ValueError):
        return {"error": 'send {"row": [64 numbers]}'}, 400
    scores = model.predict(row, verbose=0)[0]
    return {"label": int(scores.argmax()), "scores": scores.tolist()}
