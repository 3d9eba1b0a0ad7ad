"""argparse for the commands that are not on the launch path."""

import argparse
import os
import re
from collections.abc import Callable
from typing import Any, NoReturn

from .. import __version__
from ..bench.contenders import Testbed
from ..errors import LaunchError
from ..machine import Machine, probe
from ..planning.faults import stack_warnings
from ..planning.program import resolve
from ..planning.request import Request
from ..planning.settings import users_environment
from ..planning.stack import inspect
from ..shared.store import OFF
from ..table import parameters


class Parser(argparse.ArgumentParser):
    """An argument parser with `--version`, and no abbreviations."""

    def __init__(self, command: str, description: str) -> None:
        super().__init__(prog=command, description=description, allow_abbrev=False)
        self.add_argument("--version", action="version", version=f"{command} {__version__}")
        self.add_argument(
            "--python",
            metavar="EXE",
            default=os.environ.get("ZENTF_RUN_PYTHON"),
            help="the interpreter with TensorFlow",
        )

    def error(self, message: str) -> NoReturn:
        raise LaunchError(f"{message}; see {self.prog} --help")

    def add_model_options(self) -> None:
        self.add_argument("--batch", type=count, metavar="N", help="the batch size")
        self.add_argument(
            "--input-shape",
            type=typed(_shape),
            action="append",
            default=[],
            metavar="N,N,...",
            help="once for each input of a model file",
        )
        self.add_argument(
            "--check", type=pattern, metavar="REGEX", help="captures a script's answers"
        )


def typed(parse: parameters.Parser) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            return parse(text)
        except (ValueError, re.error) as expected:
            raise argparse.ArgumentTypeError(f"{text!r} is not {expected}") from None

    return convert


def _shape(text: str) -> tuple[int, ...]:
    words = re.split(r"[,x\s]+", text.lower().strip("()[], "))
    if not all(word.isdecimal() and int(word) for word in words):
        raise ValueError("a shape such as 1,224,224,3")
    return tuple(map(int, words))


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.MULTILINE)
    except re.error as error:
        raise ValueError(f"a regular expression ({error})") from None


def _positive(text: str) -> float:
    if not re.fullmatch(r"\d{1,8}(\.\d*)?|\.\d+", text) or not float(text):
        raise ValueError("a positive number")
    return float(text)


count, pattern, positive = typed(parameters.count), typed(_pattern), typed(_positive)


def make_testbed(
    request: Request, needs_tensorflow: bool, machine: Machine | None = None
) -> Testbed:
    environ = users_environment(os.environ)
    stack = inspect(resolve((), request.python, environ).python, environ)
    if needs_tensorflow and not stack.tensorflow:
        raise LaunchError(stack_warnings(stack)[0])
    # What one measurement learned must not speed up the next.
    return Testbed(machine or probe(), stack, request._replace(cache=request.cache or OFF))
