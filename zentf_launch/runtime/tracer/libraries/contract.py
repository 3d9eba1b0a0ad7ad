"""What the recorder must know of a library that it trusts."""

from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any, NamedTuple

from ....shared.patching import Patch


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def under(package: str, text: str) -> frozenset[str]:
    """Dotted names within one package."""
    return frozenset(f"{package}.{each}" for each in text.split())


def keeps_books(recorder: Any, frame: FrameType) -> Any:
    """A watcher for a function whose reads decide nothing that the call computes."""
    return recorder.pause_during(frame)


class Adapter(NamedTuple):
    """Every list here allows something. A dotted name covers all that lies under it."""

    # The functions, methods and classes that the user's code may call. They only compute.
    entry_points: frozenset[str] = frozenset()
    # The classes whose objects keep all their state in attributes.
    plain_classes: frozenset[str] = frozenset()
    # The containers that it puts in place of a layer's own, whose methods act as the built-in ones.
    tracking_classes: frozenset[str] = frozenset()
    # The classes whose objects never change, or keep what changes in a TensorFlow resource.
    value_types: tuple[type, ...] = ()
    # The classes of its functions, where those are not Python's own.
    function_types: tuple[type, ...] = ()
    # Attributes in which it keeps notes on a call. What it computes does not depend on them.
    notes: frozenset[str] = frozenset()
    # Attributes that differ between layers of one configuration, and play no part in a graph.
    labels: frozenset[str] = frozenset()
    # Functions that look at a size but compute the same for any size, each as `file.py:name`.
    indifferent_to_sizes: frozenset[str] = frozenset()
    # Globals that any of its functions may read, each as a module and a name.
    settings: tuple[tuple[str, str], ...] = ()
    # State that a call must leave as it was, by what a call does that changes it.
    counters: Mapping[str, Callable[[], Any]] = {}
    # By the name of a function, what to tell the recorder when that function is entered.
    watchers: Mapping[str, Callable[[Any, FrameType], Any]] = {}
    # What is patched while the call runs on placeholders.
    while_tracing: Callable[[], list[Patch]] = list
    # The names of its methods that may be traced as steps, as the user's functions are.
    steps: frozenset[str] = frozenset()
