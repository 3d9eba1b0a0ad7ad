"""The two variables that carry a plan into the user's process."""

import json
import os
from typing import Any

from ..errors import LaunchError
from .settings import Settings

VARIABLE = "ZENTF_LAUNCH_RUNTIME"
BOOTSTRAP = os.path.join(
    os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "bootstrap", "site"
)
# With these the hook only decides whether the plugin loads.
IDLE: dict[str, Any] = {
    "idle": True,
    "engine": "tensorflow",
    "jit": "off",
    "kernels": "off",
    "trace_models": "off",
    "rules": [],
}
# Linux refuses a variable over 128 KiB, and the record holds a second, escaped copy of this one.
_LARGEST_RULES = 80_000


def output_path(flag: str, name: str) -> str:
    """Absolute, as the program may change folder. A bad one is refused before the work is done."""
    path = os.path.abspath(name)
    if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path)):
        raise LaunchError(f"{flag} {name}: name a file in a folder that exists")
    return path


def set_hook(settings: Settings, options: dict[str, Any]) -> None:
    rules, room = list[Any](), _LARGEST_RULES
    for rule in options["rules"]:
        room -= len(json.dumps(rule, separators=(",", ":")))
        if room < 0:
            settings.warnings.append(
                f"only the first {len(rules)} kernel entries of the table apply; trim it"
            )
            break
        rules.append(rule)
    text = json.dumps(options | {"rules": rules}, separators=(",", ":"))
    settings.force(VARIABLE, text, "the settings of the runtime hook")
    theirs = settings.environ.get("PYTHONPATH")
    paths = [path for path in theirs.split(os.pathsep) if path != BOOTSTRAP] if theirs else []
    reason = "loads the hook, which sleeps until TensorFlow is imported"
    settings.force("PYTHONPATH", os.pathsep.join([BOOTSTRAP, *paths]), reason)
