"""What a controller speeds up: a traced function, or the Python of a Keras object."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

from ..assumptions.guards import Guard
from ..assumptions.sizes import Sizes
from ..engines.contract import Plan
from .audit import Audit
from .dispatch import Entry
from .recall import Identity
from .verdicts import Variant, Verdict


class Sample(Protocol):
    """One of the program's calls, kept to build from or to verify against."""

    @property
    def outputs(self) -> Any:
        """The program's results, if taking the sample ran the call. It must not be run again."""

    @property
    def is_complete(self) -> bool:
        """False if the next call must be sampled too."""


class Target(Protocol):
    """Only `plans`, `build` and `verify` may run on the build thread."""

    name: str
    # The program's own way to run a call.
    reference: Entry
    # The cost of `plans`, or None if there is nothing more to find.
    survey: Plan | None

    def identity(self, call: Any) -> Identity:
        """By which a later run finds it in the store."""

    def note_remembered(self, verdicts: Sequence[Verdict]) -> None: ...

    def sizes_of(self, call: Any) -> Sizes: ...

    def default(self, call: Any, *, freeze: bool, is_brief: bool = False) -> Entry | None:
        """What runs calls from the first, in place of the reference.

        `is_brief` says that a stored winner is about to take over.
        """

    def first_plans(self, call: Any) -> list[Plan]:
        """Those that need no survey. While one of them could run a call, no others are sought."""

    def plans(self, call: Any, call_seconds: float, only: Collection[str] | None) -> list[Plan]:
        """Of all engines, or only of those that are named."""

    def is_ready(self, plan: Plan, call: Any) -> bool:
        """False while a build of the plan needs more calls to learn from."""

    def guards(self, plan: Plan, call: Any) -> Sequence[Guard]:
        """What a build of the plan would assume, as far as that is known before it is made."""

    def sample(self, call: Any, plan: Plan, *, to_build: bool) -> Sample | None:
        """Raises only the program's own errors. None if this call will not do."""

    def build(self, plan: Plan, variant: Variant, sample: Any) -> Entry: ...

    def verify(self, entry: Entry, sample: Any) -> bool:
        """False if this sample can show nothing. Raises `Wrong`."""

    def audit(self, entry: Entry, call: Any) -> Audit | None:
        """Answers the call by the reference, and compares. None if nothing has been applied."""

    def may_repeat(self, entry: Entry, error: Exception) -> bool: ...

    def announce(self, verdict: Verdict) -> None: ...

    def note_obstacle(self, why: str) -> None: ...

    def note_answer(self, entry: Entry, seconds: float) -> None: ...
