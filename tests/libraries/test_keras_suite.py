"""A part of Keras's own test suite, under the hook. `scripts/test_libraries` runs this."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import run

pytest.importorskip("grain", reason="Keras's tests import it")

SOURCE = Path(find_spec("keras").origin).parent / "src"
# The hook's log, which needs no `-v`, shows that calls were really traced.
CONFTEST = """
import json, sys

def pytest_sessionfinish():
    events = list(sys.modules["_zentf_launch.runtime.events"].log)
    print("\\nevents:", json.dumps([[each.kind, str(each)] for each in events]))
"""


@pytest.mark.parametrize(
    "names",
    [
        "layers/layer optimizers/adam optimizers/sgd losses/loss metrics/reduction_metrics",
        pytest.param(
            "layers/rnn/lstm layers/normalization/batch_normalization losses/losses "
            "models/functional models/sequential callbacks/early_stopping",
            marks=pytest.mark.full,
        ),
    ],
    ids=["core", "models"],
)
def test_keras_passes_its_own_tests(tmp_path, names):
    # Outside the package, the layers that these tests define count as a user's own code.
    for name in names.split():
        shutil.copy(SOURCE / f"{name}_test.py", tmp_path)
    (tmp_path / "conftest.py").write_text(CONFTEST)
    command = "zentf-run", "--audit", "off", "-m", "pytest", "-q", "--disable-warnings"
    done = run(*command, env={"ZENTF_LAUNCH_PATIENCE": "0"}, cwd=tmp_path, timeout=900)
    events = json.loads(done.stdout.partition("\nevents:")[2].splitlines()[0])
    assert [text for kind, text in events if kind == "failed"] == []
    assert any("its eager calls are traced" in text for _, text in events)
