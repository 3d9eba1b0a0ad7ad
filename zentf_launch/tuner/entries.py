"""Settings as table entries, and the plan that a later launch would make from them."""

import os
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import api
from ..bench.cases import Case, catalog
from ..bench.contenders import Contender, Testbed
from ..errors import LaunchError
from ..planning.planner import budget_threads
from ..planning.program import resolve
from ..planning.tuned import launch_facts
from ..table.reading import BUILT_IN
from ..table.writing import store
from .search import Settings, describe


class Tunable(NamedTuple):
    """What is being tuned, and where."""

    testbed: Testbed
    case: Case

    def _program(self, table: str) -> str:
        if self.case.model in catalog() and not self.case.script:
            return f"model:{self.case.model}"
        keys = resolve(self.case.command, self.testbed.request.python, os.environ).keys
        if not keys:
            raise LaunchError(
                "code from -c or standard input has no name to store settings under; "
                "put it in a file"
            )
        key, folder = keys[0 if self.case.script else -1], os.path.dirname(os.path.realpath(table))
        # Relative where it can be, so that a committed table works in every checkout.
        return f"./{os.path.relpath(key, folder)}" if key.startswith(folder + os.sep) else key

    def entries(
        self, settings: Settings, precision: str, table: str, source: str = ""
    ) -> list[dict[str, Any]]:
        machine, stack, request = self.testbed
        facts = launch_facts(machine, stack, budget_threads(machine, request))
        match = {"program": self._program(table), **facts, "precision": precision}
        name = f"{os.path.basename(self.case.model)} on {facts['microarchitecture']}"
        values = {key: value for key, value in settings.items() if key != "rules"}
        rules: Sequence[Any] = settings.get("rules", ())
        found = [{"name": name, "source": source, "match": match, "set": values}] if values else []
        for product, variant in rules:
            sizes = "x".join(str(product[size]) for size in "mkn")
            found.append(
                {
                    "name": f"{name}, {sizes}",
                    "source": source,
                    "match": match | product,
                    "set": {"matmul": variant},
                }
            )
        return found

    def entry_in_use(self, table: str | None, precision: str) -> tuple[str, str] | None:
        """The file and name of the user's entry that a launch with this --table would take."""
        request = self.testbed.request._replace(table=table, precision=precision)
        found = api.plan(self.case.command, request, machine=self.testbed.machine).table
        return found if found and found[0] != BUILT_IN else None

    def contender(self, settings: Settings, precision: str = "fp32") -> Contender:
        """Through a real table, so that what is measured is what will be used."""
        with tempfile.TemporaryDirectory() as folder:
            table = os.path.join(folder, "table.toml")
            store(table, self.entries(settings, precision, table))
            request = self.testbed.request._replace(
                table=table, mode="throughput" if "instances" in settings else None
            )
            return Contender(
                describe(settings),
                api.plan(self.case.command, request, machine=self.testbed.machine),
            )
