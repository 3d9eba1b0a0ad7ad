"""Turns the words after the options into a command, and finds the interpreter that will run it."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..errors import CannotExecute, LaunchError, ProgramNotFound

SUITE_MODULE = "zentf_launch.models.benchmarks"
MODEL_SUFFIXES = (".keras", ".h5", ".hdf5", ".pb")
SCRIPT_SUFFIXES = (".py", ".pyw", ".pyc", ".pyz")
_INTERPRETER = re.compile(r"python(\d+(\.\d+)?t?)?(\.exe)?")


class Program(NamedTuple):
    """The user's command, and the interpreter that will run it."""

    argv: tuple[str, ...]
    python: str
    # The names under which a table entry can ask for it.
    keys: tuple[str, ...] = ()
    script: str | None = None
    # -I, -E or -S, under which Python loads no hook.
    hook_blocked_by: str | None = None


def which(name: str, environ: Mapping[str, str]) -> str | None:
    """Not `shutil.which`: importing that costs a launch several milliseconds."""
    folders = [""] if os.path.dirname(name) else os.get_exec_path(environ)
    suffixes = ("", ".exe") if os.name == "nt" else ("",)
    paths = (os.path.join(folder, name + suffix) for folder in folders for suffix in suffixes)
    return next((p for p in paths if os.path.isfile(p) and os.access(p, os.X_OK)), None)


def default_python(named: str | None, environ: Mapping[str, str]) -> str:
    if named:
        found = which(named, environ) or which(os.path.join(named, "bin", "python"), environ)
        if not found:
            raise LaunchError(f"--python {named} is not an executable; name a Python interpreter")
        return os.path.abspath(found)
    for prefix in filter(None, (environ.get("VIRTUAL_ENV"), environ.get("CONDA_PREFIX"))):
        for folder in ("bin", "Scripts", ""):
            if found := which(os.path.join(prefix, folder, "python"), environ):
                return found
    return sys.executable


def is_model_file(path: str) -> bool:
    if os.path.isdir(path):
        return os.path.exists(os.path.join(path, "saved_model.pb"))
    return path.lower().endswith(MODEL_SUFFIXES) and os.path.isfile(path)


def _python_program(python: str, words: Sequence[str], argv: Sequence[str]) -> Program:
    """`words` are what the interpreter receives: its own options, then the program."""
    rest, blocked = list(words), None
    kind = target = ""
    while rest and not kind:
        word = rest.pop(0)
        if word in ("-", "--") or not word.startswith("-"):
            kind, target = "script", rest.pop(0) if word == "--" and rest else word
        elif letters := re.fullmatch(r"-([^-cmWX]*)(?:([cmWX])(.*))?", word, re.DOTALL):
            blocked = blocked or next((f"-{flag}" for flag in "IES" if flag in letters[1]), None)
            value = letters[3] or (rest.pop(0) if letters[2] and rest else "")
            if letters[2] in ("c", "m"):
                kind, target = letters[2], value
    script = os.path.realpath(target) if kind == "script" and target != "-" else None
    if script and not os.path.exists(target):
        raise ProgramNotFound(f"cannot find {target}; check the path")
    keys = [script] if script else [f"-m {target}"] if kind == "m" else []
    if target == SUITE_MODULE and rest:
        keys += [f"model:{rest[0]}"]
    paths = (word.rpartition("=")[2] for word in rest[:64])
    keys += [os.path.realpath(path) for path in paths if is_model_file(path)]
    return Program(tuple(argv), python, tuple(keys), script, blocked)


def _shebang(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            line = file.readline(512)
    except OSError:
        return []
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    if words and os.path.basename(words[0]) == "env":
        words.pop(0)
        while words and (words[0].startswith("-") or "=" in words[0]):
            words.pop(0)
    return words


def resolve(words: Sequence[str], named_python: str | None, environ: Mapping[str, str]) -> Program:
    python = default_python(named_python, environ)
    if not words:
        return Program((), python)
    first = words[0]
    is_package = os.path.isfile(os.path.join(first, "__main__.py")) and not which(first, environ)
    if first.startswith("-") or first.lower().endswith(SCRIPT_SUFFIXES) or is_package:
        return _python_program(python, words, [python, *words])
    found = which(first, environ)
    if not found:
        if os.path.exists(first):
            step = f"./{first}" if which(f"./{first}", environ) else f"python {first}"
            raise CannotExecute(f"{first} is not an executable command; try zentf-run {step}")
        raise ProgramNotFound(f"cannot find {first}; check the name and PATH")
    if _INTERPRETER.fullmatch(os.path.basename(found)):
        return _python_program(os.path.abspath(found), words[1:], words)
    shebang = _shebang(found)
    is_python = shebang and _INTERPRETER.fullmatch(os.path.basename(shebang[0]))
    if is_python and (interpreter := which(shebang[0], environ)):
        return _python_program(interpreter, [*shebang[1:], found, *words[1:]], words)
    return Program(tuple(words), python, (os.path.realpath(found),))
