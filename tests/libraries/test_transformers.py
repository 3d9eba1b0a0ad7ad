"""A real pretrained model, on texts of changing lengths. `scripts/test_libraries` runs this."""

import json
import sys

import numpy as np
import pytest
from support import run

pytest.importorskip("transformers")

PROGRAM = """
import json
from transformers import AutoTokenizer, TFAutoModel

name = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer, model = AutoTokenizer.from_pretrained(name), TFAutoModel.from_pretrained(name)
words = "the cat sat on a very good mat and would not leave it".split()
texts = [" ".join(words[at % 3 : 5 + at % 7]) for at in range(40)]
found = [model(tokenizer(text, return_tensors="tf")).last_hidden_state for text in texts]
print(json.dumps([each.numpy().mean((0, 1)).tolist() for each in found]))
"""


def test_embeddings_are_plain_tensorflows_and_the_model_is_traced_whole(tmp_path):
    (program := tmp_path / "embed.py").write_text(PROGRAM)
    wanted = json.loads(run(sys.executable, program, timeout=600).stdout)
    for flags in ([], [], ["-v"]):
        env = {"ZENTF_LAUNCH_PATIENCE": "0", "ZENTF_RUN_CACHE": str(tmp_path / "store")}
        done = run("zentf-run", "--audit", "off", *flags, program, env=env)
        np.testing.assert_allclose(json.loads(done.stdout), wanted, atol=1e-4)
        assert "zentf-run: warning" not in done.stderr
    assert "tf_bert_model: its eager calls are traced" in done.stderr
    assert "tf_bert_model: its graph comes from the store" in done.stderr
