"""`Plan`: everything that was decided, and why."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..machine.cpulist import Cpus
from .settings import RECORD, is_service_link, users_environment

# Options that must not make an instance's own children multiply or re-pin themselves.
_NOT_INHERITED = tuple("INSTANCES MODE LOG_DIR CLUSTER HOSTS HOST_INDEX PORT CPUS NODES".split())
OFF = "off"


class Instance(NamedTuple):
    """One process to start: its command, CPUs and environment."""

    argv: tuple[str, ...]
    cpus: Cpus
    env: dict[str, str]
    unset: tuple[str, ...] = ()
    pinned: bool = False
    memory_nodes: Cpus = ()
    # What the launcher changed. None leaves the environment exactly as it is.
    record: str | None = "{}"

    def environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The whole environment of the program, for a launcher started in `environ`."""
        if self.record is None:
            return dict(environ)
        dropped = {*self.unset, *(f"ZENTF_RUN_{name}" for name in _NOT_INHERITED)}
        kept = {
            name: value
            for name, value in users_environment(environ).items()
            if name not in dropped or is_service_link(name, value)
        }
        return kept | self.env | {RECORD: self.record}


class Plan(NamedTuple):
    """A launch that is ready to be shown or carried out."""

    backend: str
    precision: str
    instances: tuple[Instance, ...]
    reasons: dict[str, str]
    warnings: tuple[str, ...] = ()
    # The file and the name of the entry that matched.
    table: tuple[str, str] | None = None
    log_dir: str | None = None
    grace: int = 10
    # Whether a failed audit turns an exit status of 0 into 3.
    audits_all: bool = False

    @classmethod
    def unchanged(cls, argv: tuple[str, ...]) -> "Plan":
        return cls(OFF, "fp32", (Instance(argv, (), {}, record=None),), {})

    @property
    def threads(self) -> str:
        env = self.instances[0].env
        return env.get("TF_NUM_INTRAOP_THREADS") or env["OMP_NUM_THREADS"]

    def __str__(self) -> str:
        if self.backend == OFF:
            return "off; the program starts with nothing changed"
        copies = f"{len(self.instances)} instances x " if len(self.instances) > 1 else ""
        tuned = f", table entry {self.table[1]!r}" if self.table else ""
        return f"{self.backend}, {self.precision}, {copies}{self.threads} thread(s){tuned}"

    def as_json(self) -> dict[str, Any]:
        shown = ("argv", "cpus", "env", "unset", "pinned", "memory_nodes")
        return {
            "backend": self.backend,
            "precision": self.precision,
            "instances": [{name: getattr(each, name) for name in shown} for each in self.instances],
            "reasons": self.reasons,
            "warnings": self.warnings,
            "table": {"file": self.table[0], "entry": self.table[1]} if self.table else None,
        }
