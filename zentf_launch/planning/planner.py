"""Puts the decisions together, in order of precedence: request, variable, table, rule."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import LaunchError
from ..machine import Machine
from ..shared.store import folder_for
from ..table.reading import Entry
from . import faults, zendnn
from .allocator import set_allocator
from .backend import (
    Choice,
    check_engine,
    choose_backend,
    choose_precision,
    set_backend,
    tuned_backend,
    with_int8_checked,
    without_plugin,
)
from .hook import output_path, set_hook
from .placement import Share, place
from .plans import Instance, Plan
from .program import Program
from .ranks import find_rank
from .request import Request
from .settings import RECORD, Settings, users_environment
from .stack import Stack
from .threads import set_openmp, set_threads
from .tuned import Tuned, launch_facts
from .vendor import set_vendor
from .workers import Workers, server_workers

# At this relative error, two vectors still have a cosine of 0.995.
INT8_TOLERANCE = 0.1


class _Planner:
    """The decisions for one launch, as they are made."""

    def __init__(
        self,
        machine: Machine,
        stack: Stack,
        program: Program,
        request: Request,
        environ: Mapping[str, str],
        table: Sequence[Entry],
    ) -> None:
        self.machine, self.stack, self.program, self.request = machine, stack, program, request
        self.environ = users_environment(environ)
        self.rank = find_rank(self.environ)
        if (
            self.rank
            and self.rank.starter == "torchrun"
            and RECORD in environ
            and machine.budget.bound
        ):
            # A launcher between torchrun and this one has taken the share already.
            self.rank = self.rank._replace(starter="zentf-run")
        settings = self._blank()
        check_engine(request, stack)
        self.precision = with_int8_checked(
            choose_precision(machine, request, settings), request, stack
        )
        self.backend = choose_backend(machine, stack, request, settings)
        self.tuned = self._look_up(table, settings)
        if program.hook_blocked_by and request.language == "python":
            self.backend = without_plugin(self.backend, machine, stack, settings)
        self.warnings = [*machine.warnings, *self.backend.warnings, *self.precision.warnings]
        if request.language == "python":
            self.warnings += faults.stack_warnings(stack)

    def _blank(self) -> Settings:
        return Settings(self.environ, self.request.override_env)

    def _look_up(self, table: Sequence[Entry], settings: Settings) -> Tuned:
        def switch_backend(name: str, origin: str) -> str:
            found = tuned_backend(name, origin, self.machine, self.stack, self.request, settings)
            self.backend = found or self.backend
            return self.backend.value

        # Under int8, whatever TensorFlow itself computes is fp32.
        facts: dict[str, Any] = {"precision": self.precision.value.replace("int8", "fp32")}
        if table:
            facts |= launch_facts(
                self.machine, self.stack, budget_threads(self.machine, self.request)
            )
        return Tuned(table, facts, self.program, self.backend.value, switch_backend)

    def _workers(self) -> Workers | None:
        if self.request.workers:
            return Workers(self.request.workers, "--workers")
        found = server_workers(self.program.argv, self.environ)
        return found or (
            Workers(*self.tuned.values["workers"]) if self.tuned.value("workers") else None
        )

    def _hook_options(self) -> dict[str, Any]:
        request, tuned, cpu = self.request, self.tuned, self.machine.cpu
        topology = self.machine.topology
        amp, int8 = (self.precision.value == name for name in ("amp", "int8"))
        # A table may have come from a machine that had other engines.
        tuned_engine = tuned.value("engine")
        if int8 or tuned_engine not in ("tensorflow", *self.stack.engines()):
            tuned_engine = None
        variant = request.matmul or tuned.value("matmul")
        everywhere: list[Any] = [[{}, variant]] if variant else []
        if request.repeatable and int8:
            why = "int8 is calibrated on whichever calls come first"
            raise LaunchError(f"--repeatable contradicts --int8, as {why}; drop one")
        # Such runs hold no races, so they have nothing to learn from the store or to teach it.
        has_store = not (request.repeatable or request.audit == "all")
        report = None if request.report == "-" else request.report
        return {
            "plugin_wanted": self.backend.value == "zentf",
            "confines_cluster": bool(request.cluster or request.hosts),
            "plugin_required": request.backend == "zentf",
            "amp": ("force" if request.force_amp else "auto") if amp else None,
            "int8_tolerance": (request.int8_tolerance or INT8_TOLERANCE) if int8 else None,
            "engine": request.engine or tuned_engine or "auto",
            "trace_models": request.trace_models or tuned.value("trace_models") or "auto",
            "audit": request.audit or "auto",
            "jit": request.jit or tuned.value("jit") or "auto",
            "kernels": request.kernels or tuned.value("kernels") or "auto",
            "frozen_weights": request.frozen_weights,
            "avx2": "avx2" in cpu.levels,
            "avx512": "avx512_core" in cpu.levels,
            "has_quota": self.machine.budget.quota is not None,
            "starts_on_small_pages": self.machine.pages.huge_go_to_host,
            "has_numa_nodes": max(len(topology.nodes), len(topology.sockets)) > 1,
            "store": folder_for(request.cache, self.environ) if has_store else None,
            "cpu": f"{cpu.microarchitecture} {cpu.model} {cpu.isa}",
            "versions": " ".join(
                f"{x}={y}" for x, y in self.stack.versions().items() if x != "python"
            ),
            "fast_bf16": cpu.fast_bf16,
            "fast_int8": cpu.fast_int8,
            "verbose": request.verbose > 0,
            "quiet": request.quiet > 1,
            "shows_report": request.report == "-",
            "report": output_path("--report", report) if report else None,
            "events": request.events and output_path("--events", request.events),
            "repeatable": request.repeatable,
            "exclude": request.exclude,
            "rules": everywhere if request.matmul else tuned.rules + everywhere,
        }

    def _settings(self, share: Share) -> Settings:
        settings, request, plugin = self._blank(), self.request, self.stack.plugin
        if request.vendor_settings:
            self.precision = Choice(set_vendor(settings, request), "AMD's script")
            self.backend = Choice("zentf" if plugin else "eigen", "AMD's script")
            return settings
        zentf = self.backend.value == "zentf"
        amp = self.precision.value == "amp"
        tuned = self.tuned.values
        hooked = request.language == "python" and not self.program.hook_blocked_by
        set_backend(settings, self.backend, self.precision, hooked)
        set_threads(settings, share, request, tuned, zentf, self._workers(), self.rank)
        if zentf:
            zendnn.set_matmul(settings, request, amp, tuned.get("algo"))
            set_openmp(settings, self.machine.budget.quota is not None, request.omp_runtime)
        elif request.algo:
            raise LaunchError(
                f"--matmul-algo is for zentf, but the backend is {self.backend.value}; drop it"
            )
        if zentf or plugin:
            zendnn.set_caches(settings, zentf)
        set_allocator(settings, self.machine, self.stack, request, tuned.get("allocator"))
        if request.language == "python":
            set_hook(settings, self._hook_options())
        if self.program.hook_blocked_by and request.language == "python":
            is_cluster = request.cluster or request.hosts
            listens = ", and the cluster listens on every interface" if is_cluster else ""
            settings.warnings.append(
                f"python {self.program.hook_blocked_by} loads no hook, so kernels, AMP and zentf "
                f"are off{listens}; drop that option"
            )
        elif zentf and not hooked:
            settings.warnings.append(faults.OF_THE_PLUGIN_ALONE)
        return settings

    def _cluster(self, count: int) -> list[str]:
        if not (self.request.cluster or self.request.hosts):
            return []
        from .cluster import tf_configs

        return tf_configs(self.request, count, self.rank, self.environ)

    def plan(self) -> Plan:
        request = self.request
        if request.smt is None:
            request = request._replace(smt=self.tuned.value("smt"))
        shares = place(
            self.machine, request, self.rank, self.tuned.value("instances"), self.warnings
        )
        configs = self._cluster(len(shares))
        instances, reasons = [], dict[str, str]()
        for index, share in enumerate(shares):
            settings = self._settings(share)
            if len(shares) > 1:
                settings.offer("PYTHONUNBUFFERED", 1, "an instance that is stopped loses no output")
            record = settings.record()
            # The variables below stay out of the record: a nested launch must still see them.
            if request.instances or request.mode:
                settings.force("ZENTF_INSTANCE", index, "this instance, from 0")
                settings.force("ZENTF_INSTANCES", len(shares), "the number of instances")
            if configs:
                settings.force("TF_CONFIG", configs[index], "--cluster")
            env = {name: value for name, value in settings.values.items() if value is not None}
            unset = tuple(
                name for name in settings.values if name not in env and name in self.environ
            )
            instances.append(
                Instance(
                    self.program.argv,
                    share.cpus,
                    env,
                    unset,
                    share.pinned,
                    share.memory_nodes,
                    record,
                )
            )
            reasons = settings.reasons | reasons
            self.warnings += settings.warnings
        entry = self.tuned.entry
        return Plan(
            self.backend.value,
            self.precision.value,
            tuple(instances),
            reasons,
            tuple(dict.fromkeys(self.warnings)),
            (entry.file, entry.name) if entry else None,
            request.log_dir,
            request.grace,
        )


def budget_threads(machine: Machine, request: Request) -> int:
    """The CPU budget that table entries are matched on: the cores within --cpus and --nodes."""
    return place(machine, Request(cpus=request.cpus, nodes=request.nodes), None, None, [])[
        0
    ].threads


def make_plan(
    machine: Machine,
    stack: Stack,
    program: Program,
    request: Request,
    environ: Mapping[str, str],
    table: Sequence[Entry] = (),
) -> Plan:
    return _Planner(machine, stack, program, request, environ, table).plan()
