"""Random initial values that are put off, against plain `python`."""

import importlib.util

import pytest
from support import under_both

PACKAGES = [
    pytest.param(name, marks=marks)
    for name, marks in (("keras", ()), ("tf_keras", pytest.mark.full))
    if importlib.util.find_spec(name)
]


@pytest.mark.parametrize("package", PACKAGES)
def test_weights_and_later_draws_are_as_under_python(tmp_path, package):
    said = under_both(tmp_path, "initial_values.py", package).stderr.splitlines()
    for line in ("overwritten 1 0", "added_to 1 1", "read_in_a_child 1 1", "captured 1 1"):
        assert line in said
    assert {"own_initialiser 0 0", "under_a_creator 0 0"} <= set(said)
    # Keras 2 reads each weight as it joins the layers of a model.
    is_legacy = package == "tf_keras" or importlib.util.find_spec("keras.ops") is None
    assert is_legacy or {"loaded 4 0", "loaded_in_part 4 3"} <= set(said)
