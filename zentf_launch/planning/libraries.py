"""Finds shared libraries as the dynamic loader would, without starting it."""

import os
import re
from collections.abc import Iterable


def is_elf(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return False


def find_library(names: Iterable[str], folders: Iterable[str]) -> str | None:
    try:
        with open("/etc/ld.so.cache", "rb") as file:
            cache = file.read()
    except OSError:
        cache = b""
    searched = [*filter(None, folders), "/usr/local/lib", "/usr/lib64", "/usr/lib"]
    for name in names:
        ends = (found.end() for found in re.finditer(re.escape(f"/{name}\0".encode()), cache))
        cached = [os.fsdecode(cache[cache.rfind(b"\0", 0, end - 1) + 1 : end - 1]) for end in ends]
        for path in (*(os.path.join(folder, name) for folder in searched), *cached):
            if is_elf(path):
                return path
    return None


def contains(path: str, text: bytes) -> bool:
    import mmap

    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data.find(text) >= 0
    except (OSError, ValueError):
        return False
