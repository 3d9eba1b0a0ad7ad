"""Finished trials, kept on disk until the search ends, so that an interrupted one can go on."""

import contextlib
import hashlib
import json
import os
from pathlib import Path

from ..shared.store import users_folder
from .search import Trial


class Journal:
    """The file of one search."""

    def __init__(self, identity: object) -> None:
        # With no home, no file can be read or made under this name.
        folder = users_folder(os.environ, "XDG_STATE_HOME", ".local/state") or os.devnull
        name = hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]
        self.path = Path(folder, f"trials-{name}.jsonl")

    def read(self) -> list[Trial]:
        trials = []
        # A last line that was cut off ends the list.
        with contextlib.suppress(OSError, ValueError, TypeError):
            for line in self.path.read_text().splitlines():
                trials.append(Trial(**json.loads(line)))
        return trials

    def add(self, trial: Trial) -> None:
        # With nowhere to write, tuning still works.
        with contextlib.suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a") as file:
                file.write(json.dumps(trial._asdict()) + "\n")

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self.path.unlink()
