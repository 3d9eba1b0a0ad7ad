"""The memory allocator, and other libraries to preload."""

import os
import re

from ..errors import LaunchError
from ..machine import Machine
from .libraries import find_library, is_elf
from .request import Request
from .settings import Settings
from .stack import Stack

_HUGE_PAGES = "glibc.malloc.hugetlb"
# By default glibc hands most tensors back to the kernel, and faults them in again page by page.
_TUNABLES = {
    _HUGE_PAGES: 1,
    # The most that glibc 2.34 and older accept. Larger blocks go back as soon as they are freed.
    "glibc.malloc.mmap_threshold": 1 << 25,
    "glibc.malloc.trim_threshold": 1 << 27,
    "glibc.malloc.top_pad": 1 << 26,
    # With that padding a thread's arena never shrinks, so each would grow to the largest need.
    "glibc.malloc.arena_max": 4,
}
_TIGHT_MEMORY = 1 << 30
_LIBRARIES = {
    "jemalloc": (["libjemalloc.so.2", "libjemalloc.so"], "libjemalloc2"),
    "tcmalloc": (["libtcmalloc_minimal.so.4", "libtcmalloc.so.4"], "libtcmalloc-minimal4"),
}


def _preloadable(flag: str, path: str) -> str:
    path = os.path.abspath(path)
    if not is_elf(path):
        raise LaunchError(f"{flag} {path} is not a shared library; check the path")
    if re.search(r"[\s:]", path):
        raise LaunchError(f"{flag}: LD_PRELOAD cannot hold the space or colon in {path}; move it")
    return path


def find_allocator(name: str, stack: Stack) -> str | None:
    return find_library(_LIBRARIES[name][0], stack.library_folders)


def _tune_glibc(settings: Settings, machine: Machine, reason: str) -> None:
    theirs = settings.environ.get("GLIBC_TUNABLES", "")
    kept = [word for word in theirs.split(":") if word]
    if settings.inherited("GLIBC_TUNABLES") is None:
        kept = [word for word in kept if word.partition("=")[0] not in _TUNABLES]
    named = {word.partition("=")[0] for word in kept}
    # MALLOC_TOP_PAD_, MALLOC_ARENA_MAX and their like are the older spelling.
    older = (
        name for name in settings.environ if name.startswith("MALLOC_") and settings.inherited(name)
    )
    named |= {f"glibc.malloc.{name[7:].rstrip('_').lower()}" for name in older}
    if machine.pages.huge_go_to_host:
        # The host must then supply each one anew, which takes six times as long as small pages do.
        named.add(_HUGE_PAGES)
    added = [f"{name}={value}" for name, value in _TUNABLES.items() if name not in named]
    settings.force("GLIBC_TUNABLES", ":".join(kept + added), reason)


def set_allocator(
    settings: Settings,
    machine: Machine,
    stack: Stack,
    request: Request,
    tuned: tuple[str, str] | None,
) -> None:
    preloaded = settings.environ.get("LD_PRELOAD", "")
    name, reason = "glibc", "freed blocks under 32 MiB are reused without page faults"
    if request.allocator not in (None, "auto"):
        name, reason = request.allocator or "", "--allocator"
    elif machine.system != "linux" or "malloc" in preloaded:
        name = "system"
    elif (
        tuned
        and tuned[0] != "auto"
        and (tuned[0] not in _LIBRARIES or find_allocator(tuned[0], stack))
    ):
        name, reason = tuned
    elif (machine.budget.memory_bytes or _TIGHT_MEMORY) < _TIGHT_MEMORY:
        name = "system"
    libraries = {}
    if name == "glibc":
        _tune_glibc(settings, machine, reason)
    elif name in _LIBRARIES:
        if not (found := find_allocator(name, stack)):
            package = _LIBRARIES[name][1]
            raise LaunchError(
                f"{name} is not installed; run apt-get install {package}, or give its path"
            )
        libraries[found] = f"{name}: {reason}"
    elif name != "system":
        libraries[_preloadable("--allocator", name)] = reason
    if request.omp_runtime:
        libraries[_preloadable("--omp-runtime", request.omp_runtime)] = "--omp-runtime"
    if libraries:
        paths = dict.fromkeys([*libraries, *preloaded.replace(":", " ").split()])
        settings.force("LD_PRELOAD", ":".join(paths), "; ".join(libraries.values()))
