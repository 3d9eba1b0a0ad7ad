"""One test of a table entry against one fact. Shared by the launcher and the kernels."""

import operator
from fnmatch import fnmatchcase
from typing import Any

COMPARE = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "!=": operator.ne,
    "=": operator.eq,
}


def holds(wanted: Any, fact: Any) -> bool:
    """A pattern for a text, comparisons for a number, or words that a set must contain."""
    if isinstance(fact, str):
        return fnmatchcase(fact, wanted)
    if isinstance(fact, int):
        return all(COMPARE[sign](fact, bound) for sign, bound in wanted)
    return set(wanted) <= set(fact)
