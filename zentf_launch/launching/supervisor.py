"""Runs several instances until all succeed or one fails."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import Any

from ..errors import LaunchError
from ..planning.plans import Plan
from .family import Family, signal_group
from .relay import Relay, write_whole
from .start import exit_status

_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2)


def _streams(plan: Plan, index: int, files: contextlib.ExitStack) -> dict[str, Any]:
    if plan.log_dir is None:
        return {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    try:
        os.makedirs(plan.log_dir, exist_ok=True)
        log = files.enter_context(open(os.path.join(plan.log_dir, f"instance-{index}.log"), "ab"))  # noqa: SIM115
    except OSError as error:
        raise LaunchError(
            f"cannot write to --log-dir {plan.log_dir}: {error.strerror}; name another"
        ) from None
    return {"stdout": log, "stderr": log}


def _wait(
    family: Family, children: "list[subprocess.Popen[bytes]]", received: list[int], grace: int
) -> tuple[int, int] | None:
    """The index and return code of the first failure."""
    running = dict(enumerate(children))
    failure, deadline = None, None
    while running:
        while received:
            number = received.pop(0)
            for child in running.values():
                signal_group(child, number)
            if number in _ENDING and deadline is None:
                deadline = time.monotonic() + grace
        for index, child in list(running.items()):
            if (code := child.poll()) is None:
                continue
            family.end(running.pop(index))
            if code and failure is None:
                failure = index, code
                if deadline is None:
                    received.append(signal.SIGTERM)
        if deadline is not None and time.monotonic() > deadline:
            received.append(signal.SIGKILL)
        time.sleep(0.02)
    return failure


def supervise(plan: Plan, environ: Mapping[str, str]) -> int:
    received: list[int] = []
    before = {number: signal.getsignal(number) for number in (*_ENDING, *_PASSED_ON)}
    for number, handler in before.items():
        if handler != signal.SIG_IGN:
            signal.signal(number, lambda number, frame: received.append(number))
    sys.stderr.flush()
    with Family() as family, contextlib.ExitStack() as files:
        streams = [_streams(plan, index, files) for index in range(len(plan.instances))]
        children = [
            family.start(each, environ, **own)
            for each, own in zip(plan.instances, streams, strict=True)
        ]
        relays = [
            Relay(source, descriptor, f"[{index}] ".encode())
            for index, child in enumerate(children)
            for source, descriptor in ((child.stdout, 1), (child.stderr, 2))
            if source
        ]
        for relay in relays:
            relay.start()
        failure = _wait(family, children, received, plan.grace)
    # From here a signal ends the launcher itself, should nobody read the last lines.
    for number, handler in before.items():
        signal.signal(number, handler)
    for relay in relays:
        relay.finishing = True
    for relay in relays:
        relay.join()
    if failure is None:
        return 0
    index, code = failure
    how = (
        f"was ended by signal {-code} ({signal.strsignal(-code)})"
        if code < 0
        else f"exited with status {code}"
    )
    where = f"; see {os.path.join(plan.log_dir, f'instance-{index}.log')}" if plan.log_dir else ""
    with contextlib.suppress(OSError):
        write_whole(2, os.fsencode(f"zentf-run: instance {index} {how}{where}\n"))
    return exit_status(code)
