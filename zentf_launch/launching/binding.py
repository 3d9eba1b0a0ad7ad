"""Puts this process on an instance's CPUs and memory. A refusal never stops the launch."""

import os
import sys

from ..planning.plans import Instance

_SET_MEMPOLICY = {
    "x86_64": 238,
    "aarch64": 237,
    "riscv64": 237,
    "ppc64le": 261,
    "ppc64": 261,
    "s390x": 270,
}
_PREFERRED, _INTERLEAVE = 1, 3


def prefer_memory(nodes: tuple[int, ...]) -> bool:
    """Preferred, not bound: a full node spills over instead of killing the program.

    Containers often refuse the call. The kernel's default, first touch, is then local too.
    """
    import ctypes

    number = _SET_MEMPOLICY.get(os.uname().machine)
    mask = (ctypes.c_ulong * (max(nodes) // 64 + 1))()
    for node in nodes:
        mask[node // 64] |= 1 << node % 64
    mode = _PREFERRED if len(nodes) == 1 else _INTERLEAVE
    arguments = (
        ctypes.c_long(number or 0),
        ctypes.c_long(mode),
        mask,
        ctypes.c_ulong(len(mask) * 64 + 1),
    )
    return number is not None and ctypes.CDLL(None).syscall(*arguments) == 0


def bind(instance: Instance) -> None:
    if not instance.pinned:
        return
    try:
        os.sched_setaffinity(0, instance.cpus)
    except (OSError, AttributeError) as error:
        print(
            f"zentf-run: warning: cannot pin to CPUs ({error}); running unpinned", file=sys.stderr
        )
        return
    if instance.memory_nodes:
        prefer_memory(instance.memory_nodes)
