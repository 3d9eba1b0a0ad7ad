"""The options of `zentf-run`, from flags, `--set` and ZENTF_RUN_* variables.

Not argparse: options must end at the program, and its import is a tenth of a launch.
"""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import LaunchError, nearest
from ..machine.cpulist import parse_list
from ..planning.request import Request
from ..planning.settings import is_service_link
from ..table.parameters import (
    ALLOCATORS,
    ENGINE_NAMES,
    PARAMETERS,
    Parser,
    boolean,
    choice,
    parse_overrides,
    whole_number,
)


def _id_list(text: str) -> tuple[int, ...]:
    try:
        if found := parse_list(text):
            return found
    except ValueError:
        pass
    raise ValueError("a list such as 0-3,8")


def _allocator(text: str) -> str:
    if text.lower() in ALLOCATORS:
        return text.lower()
    if "/" not in text and ".so" not in text:
        raise ValueError(f"{', '.join(ALLOCATORS)} or the path of a library")
    return text


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (share := float(text)) <= 1:
            return share
    raise ValueError("a number above 0 and up to 1, such as 0.05")


def _text(text: str) -> str:
    if not text.strip():
        raise ValueError("a value")
    return text


def _names(text: str) -> tuple[str, ...]:
    names = tuple(each.strip() for each in text.split(","))
    if not all(names) or any(re.fullmatch(r"(.*\.py)?:\D*|:.*", each) for each in names):
        raise ValueError("names or places from the report, such as encoder,train.py:40")
    return names


class Option(NamedTuple):
    """One flag, with its help and the parser of its value."""

    flag: str
    # Empty for a switch.
    placeholder: str
    help: str
    parse: Parser = boolean

    @property
    def name(self) -> str:
        return "algo" if self.flag == "--matmul-algo" else self.flag[2:].replace("-", "_")

    @property
    def variable(self) -> str:
        return "ZENTF_RUN_" + self.flag[2:].replace("-", "_").upper()


def _parameter(flag: str, placeholder: str, help: str) -> Option:
    option = Option(flag, placeholder, help)
    return option._replace(parse=PARAMETERS[option.name].parse)


OPTIONS = (
    _parameter("--backend", "NAME", "auto, zentf, onednn or eigen"),
    _parameter(
        "--precision", "NAME", "fp32 (default), amp, int8, bf16 (the model is bf16) or auto"
    ),
    Option("--amp", "", "bf16 mixed precision, where the CPU has bf16"),
    Option("--force-amp", "", "bf16 mixed precision on any CPU"),
    Option("--int8", "", "8-bit integers for hot inference, calibrated on its own calls"),
    Option("--int8-tolerance", "X", "the relative error that int8 may have", _share),
    _parameter("--matmul-algo", "NAME|N", "ZenDNN's matmul algorithm"),
    _parameter("--threads", "N", "compute threads for each instance"),
    _parameter("--workers", "N", "the program's worker processes, which share the threads"),
    _parameter("--inter-op", "N", "ops that may run at once"),
    Option("--smt", "", "one thread for each CPU, not each core"),
    Option("--cpus", "LIST", "run on these CPUs, such as 0-7,16", _id_list),
    Option("--nodes", "LIST", "run on these NUMA nodes", _id_list),
    Option("--allocator", "NAME|PATH", ", ".join(ALLOCATORS), _allocator),
    Option("--omp-runtime", "PATH", "preload this OpenMP library", _text),
    Option("--frozen-weights", "", "weights do not change after the first call"),
    _parameter(
        "--engine", "NAME", f"auto (the fastest), tensorflow (never leave it) or {ENGINE_NAMES}"
    ),
    _parameter("--trace-models", "MODE", "eager model calls: auto, all (your own too) or off"),
    Option(
        "--audit",
        "MODE",
        "compare live calls with TensorFlow: auto (now and then), all or off",
        choice("auto", "all", "off"),
    ),
    Option("--repeatable", "", "decide nothing by a clock, so that runs give equal bits"),
    Option("--exclude", "NAME,...", "leave these rows of the report to plain TensorFlow", _names),
    Option("--off", "", "start the program with nothing changed"),
    Option(
        "--report", "FILE|-", "write what was gained as JSON (%p is the pid), or show it", _text
    ),
    Option("--events", "FILE", "append a line of JSON whenever something is decided", _text),
    Option("--cache", "DIR|off", "where a run leaves what it learned for the next", _text),
    _parameter("--jit", "MODE", "XLA compilation: auto, on or off"),
    _parameter("--kernels", "MODE", "matmul kernels and graph rewrites: auto, on or off"),
    _parameter("--instances", "N", "run N copies on disjoint cores"),
    Option(
        "--mode",
        "NAME",
        "choose the copies for latency or throughput",
        choice("latency", "throughput"),
    ),
    Option("--log-dir", "DIR", "append each copy's output to DIR/instance-N.log", _text),
    Option(
        "--grace",
        "SECONDS",
        "time from TERM to KILL for the copies (default 10)",
        whole_number(0, 86400),
    ),
    Option("--cluster", "", "write TF_CONFIG for MultiWorkerMirroredStrategy"),
    Option("--hosts", "LIST", "the cluster's hosts, each HOST or HOST:PORT", _text),
    Option("--host-index", "N", "this host's place in --hosts, from 0", whole_number(0, 65535)),
    Option("--port", "N", "the cluster's first port", whole_number(1, 65535)),
    Option("--set", "'K=V ...'", "override parameters; --set help lists them", str),
    Option("--table", "FILE", "the tuned table to use", _text),
    Option("--no-table", "", "use no table, not even the built-in one"),
    Option("--vendor-settings", "", "exactly AMD's script, for comparison"),
    Option("--override-env", "", "replace inherited variables"),
    Option("--python", "EXE", "the interpreter that runs the program", _text),
    Option(
        "--language",
        "NAME",
        "python, or c++ or java for zentf's variables alone",
        choice("python", "c++", "java"),
    ),
    Option("--dry-run", "", "show the plan and its reasons"),
    Option("--json", "", "show the plan as JSON"),
    Option("--sysroot", "DIR|FILE", "plan for a captured machine", _text),
    Option("--print-env", "", "print the variables as shell exports"),
    Option("--quiet", "", "-q: no summary line; -qq: no warnings either"),
    Option("--verbose", "", "-v: show the plan, and at exit what the hook did"),
)
_BY_FLAG = {option.flag: option for option in OPTIONS}
# Python's own options, which begin the program.
_PYTHON_OPTION = re.compile(r"-([bBdEiIOPRsSux]*[cmWX].*|[bBdEiIOPRsSux]*)", re.DOTALL)


def _parsed(option: Option, text: str, origin: str) -> dict[str, Any]:
    if option.name == "set":
        return {"set_help": True} if text.strip() == "help" else parse_overrides(text, origin)
    try:
        return {option.name: option.parse(text)}
    except ValueError as expected:
        raise LaunchError(f"{origin} is {text!r}; give {expected}") from None


def _with_precision_resolved(values: dict[str, Any]) -> dict[str, Any]:
    """--amp and --int8 are short for a precision, and a stronger source's replaces them all."""
    for name, fitting in (("amp", ("amp", "auto")), ("int8", ("int8",))):
        if values.pop(name, False) and values.setdefault("precision", name) not in fitting:
            raise LaunchError(f"--{name} contradicts --precision {values['precision']}; drop one")
    if values.get("force_amp"):
        values.setdefault("precision", "amp")
    elif values.get("precision") in ("fp32", "bf16", "int8"):
        values["force_amp"] = False
    return values


def from_environment(environ: Mapping[str, str], is_off: bool | None = None) -> dict[str, Any]:
    """`is_off` is the flag, if given. With the launcher off, no bad variable can stop a start."""
    switch = _read(environ, [_BY_FLAG["--off"]]) if is_off is None else {"off": is_off}
    if switch.get("off"):
        return switch | _read(environ, [_BY_FLAG["--python"]])
    return _read(environ, OPTIONS)


def _read(environ: Mapping[str, str], options: Sequence[Option]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for option in sorted(options, key=lambda option: option.name != "set"):
        if (text := environ.get(option.variable)) and not is_service_link(option.variable, text):
            values |= _parsed(option, text, option.variable)
    if "ZENTF_INSTANCE" in environ:
        values.pop("instances", None)
    return _with_precision_resolved(values)


def from_keywords(keywords: Mapping[str, Any], environ: Mapping[str, str]) -> Request:
    """Options by the names of `Request`, checked as flags are, over the variables."""
    by_name, values = {option.name: option for option in OPTIONS}, dict[str, Any]()
    for name, value in keywords.items():
        if name not in (known := (*Request._fields, "amp", "int8")):
            raise LaunchError(f"unknown option {name}; did you mean {nearest(name, known)}?")
        if name in ("quiet", "verbose"):
            values[name] = int(value)
        elif value is not None:
            text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            option = by_name.get(name) or _parameter(f"--{name}", "", "")
            values |= _parsed(option, text, name)
    values = from_environment(environ, values.get("off")) | _with_precision_resolved(values)
    return Request(**{name: values[name] for name in Request._fields if name in values})


def parse(argv: Sequence[str], environ: Mapping[str, str]) -> tuple[dict[str, Any], list[str]]:
    """The options' values by name, and the program's words."""
    words = list(argv)
    flags: dict[str, Any] = {}
    overrides: dict[str, Any] = {}
    while words and words[0].startswith("-") and not _PYTHON_OPTION.fullmatch(words[0]):
        word = words.pop(0)
        flag, equals, text = word.partition("=")
        if word == "--":
            break
        if word in ("-h", "--help", "-V", "--version"):
            return {"version" if word in ("-V", "--version") else "help": True}, []
        if re.fullmatch("-(q+|v+)", word):
            name = "quiet" if word[1] == "q" else "verbose"
            flags[name] = flags.get(name, 0) + len(word) - 1
            continue
        if (option := _BY_FLAG.get(flag)) is None:
            raise LaunchError(f"unknown option {flag}; did you mean {nearest(flag, _BY_FLAG)}?")
        if option.placeholder and not equals:
            if not words:
                raise LaunchError(f"{flag} needs a value: {option.placeholder}")
            text = words.pop(0)
        elif not equals:
            text = "true"
        (overrides if option.name == "set" else flags).update(_parsed(option, text, flag))
    if words in (["-c"], ["-m"]):
        raise LaunchError(f"{words[0]} needs {'code' if words[0] == '-c' else 'a module'} after it")
    given = _with_precision_resolved(overrides) | _with_precision_resolved(flags)
    return from_environment(environ, given.get("off")) | given, words


def usage() -> str:
    lines = [f"  {f'{option.flag} {option.placeholder}':25}{option.help}" for option in OPTIONS]
    return "\n".join(
        [
            "usage: zentf-run [options] (SCRIPT | -m MODULE | -c CODE | COMMAND) [ARGS...]",
            "",
            "Runs an unmodified TensorFlow program with the best settings for this CPU.",
            "",
            *lines,
            f"  {'--version':25}-V: show the version",
            f"  {'--help':25}-h: show this help",
            "",
            "Each option is also a variable: --inter-op 2 is ZENTF_RUN_INTER_OP=2.",
        ]
    )
