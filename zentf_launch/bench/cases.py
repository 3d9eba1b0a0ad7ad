"""What is measured: suite models, model files and scripts."""

import json
import os
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import LaunchError, nearest
from ..planning.program import SCRIPT_SUFFIXES, SUITE_MODULE, is_model_file

Shape = tuple[int, ...]
QUICK = (("mlp", 1), ("mobilenetv2", 8), ("train_mlp", 16))
_SWEEP = (
    (1, 4096, 4096),
    (4, 4096, 4096),
    (16, 1024, 1024),
    (128, 768, 3072),
    (1024, 768, 768),
    (2048, 2048, 2048),
)


@cache
def suite_folder() -> Path:
    spec = find_spec(SUITE_MODULE)
    if spec is None or spec.origin is None:
        raise LaunchError(
            "the benchmark models are not installed; run pip install . in the checkout"
        )
    return Path(spec.origin).parent


@cache
def catalog() -> dict[str, dict[str, Any]]:
    return dict(json.loads((suite_folder() / "catalog.json").read_text()))


@cache
def programs() -> dict[str, Path]:
    """The suite's whole programs, by name."""
    return {path.stem: path for path in sorted(suite_folder().glob("programs/[a-z]*.py"))}


class Case(NamedTuple):
    """One model at one size, or one script."""

    model: str
    batch: int | None = None
    shapes: tuple[Shape, ...] = ()
    # For matmul: plain, transposed or bf16.
    kind: str = ""
    # For a script: its whole command.
    script: tuple[str, ...] = ()

    @property
    def variant(self) -> str:
        if self.kind:
            return f"{'x'.join(map(str, self.shapes[0]))} {self.kind}"
        if self.model in programs():
            return " ".join(self.script[1:])
        return f"batch {self.batch}" if self.batch else ""

    @property
    def command(self) -> tuple[str, ...]:
        """The program whose table entries apply."""
        return self.script or ("-m", SUITE_MODULE, self.model)

    def has(self, trait: str) -> bool:
        return bool(catalog().get(self.model, {}).get(trait))


def suite_name(word: str) -> str | None:
    name = word.lower().replace("-", "_")
    return name if name in catalog() else None


def cases_for(
    name: str, batch: int | None, shapes: Sequence[Shape], script_args: Sequence[str] = ()
) -> list[Case]:
    if model := suite_name(name):
        if model != "matmul":
            return [
                Case(model, size) for size in ([batch] if batch else catalog()[model]["batches"])
            ]
        if any(len(shape) != 3 for shape in shapes):
            raise LaunchError("matmul takes --input-shape M,K,N")
        return [
            Case(model, None, (shape,), kind)
            for shape in shapes or _SWEEP
            for kind in ("plain", "transposed", "bf16")
        ]
    if name in programs():
        return [Case(name, script=(str(programs()[name]), *script_args))]
    if not os.path.exists(name):
        known = [*catalog(), *programs()]
        raise LaunchError(
            f"{name} is neither a file nor a suite model; did you mean {nearest(name, known)}?"
        )
    if name.lower().endswith(SCRIPT_SUFFIXES):
        return [Case(name, script=(name, *script_args))]
    if not is_model_file(name):
        raise LaunchError(
            f"{name} is not supported; give a .keras, .h5 or .pb file, "
            "a SavedModel folder or a .py script"
        )
    return [Case(name, batch, tuple(shapes))]


def default_cases(quick: bool, batch: int | None) -> list[Case]:
    if quick:
        return [Case(name, batch or size) for name, size in QUICK]
    names = (name for name, entry in catalog().items() if not entry.get("pretrained"))
    return [case for name in names for case in cases_for(name, batch, ())]
