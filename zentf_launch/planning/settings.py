"""Variables with their reasons, and the rule that a user's own value is kept."""

import json
from collections.abc import Callable, Mapping

RECORD = "ZENTF_LAUNCH_RECORD"


def is_true(text: str | None) -> bool | None:
    """TensorFlow's and zentf's reading of a switch: any other text keeps the default."""
    return {"1": True, "true": True, "0": False, "false": False}.get((text or "").lower())


def is_service_link(name: str, value: str) -> bool:
    """Kubernetes sets NAME_PORT for each Service, and one may well be named zentf-run."""
    return name.endswith("_PORT") and value.startswith(("tcp://", "udp://", "sctp://"))


def users_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """`environ` as it was before any launcher above this one changed it."""
    restored = dict(environ)
    try:
        for name, (ours, theirs) in json.loads(restored.pop(RECORD, "{}")).items():
            if restored.get(name) == ours:
                restored.pop(name, None)
                if isinstance(theirs, str):
                    restored[name] = theirs
    except (ValueError, TypeError, AttributeError):
        pass
    return restored


class Settings:
    """Collects one instance's variables. A value of None means that it must not be set."""

    def __init__(self, environ: Mapping[str, str], override: bool) -> None:
        self.environ, self._override = environ, override
        self.values: dict[str, str | None] = {}
        self.reasons: dict[str, str] = {}
        self.warnings: list[str] = []

    def inherited(self, name: str) -> str | None:
        return None if self._override else self.environ.get(name) or None

    def force(self, name: str, value: object, reason: str) -> None:
        self.values[name] = None if value is None else str(value)
        self.reasons[name] = reason

    def offer(
        self,
        name: str,
        value: object,
        reason: str,
        harm: Callable[[str], str | None] = lambda theirs: None,
    ) -> None:
        """Sets the variable unless the user has. `harm` says what is wrong with their value."""
        theirs = self.inherited(name)
        if theirs is None:
            self.force(name, value, reason)
            return
        self.force(name, theirs, "kept: you set it")
        if problem := harm(theirs):
            self.warnings.append(f"{name}={theirs} {problem}; unset it or pass --override-env")

    def record(self) -> str:
        changed = {
            name: [value, self.environ.get(name)]
            for name, value in self.values.items()
            if value != self.environ.get(name)
        }
        return json.dumps(changed, separators=(",", ":"))
