"""Carries out a plan."""

import os
from collections.abc import Mapping

from ..errors import LaunchError
from ..planning.plans import Plan
from .start import replace_process


def launch(plan: Plan, environ: Mapping[str, str]) -> int:
    """Returns only after several instances. A single one replaces this process."""
    if os.getpid() == 1:
        from .init import stay_as_parent

        stay_as_parent()
    if plan.audits_all and os.name != "nt":
        from .audited import watch_for_failures

        environ = {**environ, **watch_for_failures()}
    if len(plan.instances) == 1 and plan.log_dir is None:
        replace_process(plan.instances[0], environ)
    if os.name == "nt":
        raise LaunchError("several instances and --log-dir need Linux or macOS; run one instance")
    from .supervisor import supervise

    return supervise(plan, environ)
