"""Starts the search for hot functions of the user's. The hook on eager ops drives it."""

from ...shared.patching import Patch
from ..compat import core
from ..compat.lookup import require
from ..config import Config
from ..state import runtime
from ..tracer.python import op_seeds
from ..tracer.steps import step
from ..tracer.steps.finder import Finder


def _stop() -> None:
    runtime.look = lambda: None
    step.release_all()


def patches(config: Config) -> list[Patch]:
    require(core.gen_random_ops, core.graph_ops, core.resume_tapes, core.pause_tapes)
    runtime.look, runtime.on_turning_off["steps"] = Finder().look, _stop
    runtime.release_steps = step.release_all
    return [Patch(core.Context, core.NEXT_OP_SEED, op_seeds.noting)]
