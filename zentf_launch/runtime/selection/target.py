"""What a controller speeds up: a traced function, a `Session.run`, or a Keras object's Python."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

from ..assumptions.guards import Guard
from ..assumptions.sizes import Sizes
from ..engines.contract import Offer
from .audit import Audit
from .dispatch import Runner
from .recall import Identity
from .verdicts import Recipe, Verdict


class Sample(Protocol):
    """One of the program's calls, kept to build from or to verify against."""

    @property
    def outputs(self) -> Any:
        """The program's results, if taking the sample ran the call. It must not be run again."""

    @property
    def is_complete(self) -> bool:
        """False if the next call must be sampled too."""


class Target(Protocol):
    """Only `offers`, `build` and `verify` may run on the build thread."""

    name: str
    # The program's own way to run a call.
    reference: Runner
    # The cost of `offers`, or None if there is nothing more to find.
    survey: Offer | None = None

    def identity(self, call: Any) -> Identity:
        """The key by which a later run finds this target in the store."""

    def sizes_of(self, call: Any) -> Sizes: ...

    def nominal_seconds(self, call: Any) -> float:
        """The part of a call's time that a counting clock does not see."""
        return 0.0

    def default(self, call: Any, *, freeze: bool, is_brief: bool = False) -> Runner | None:
        """What runs calls from the first, in place of the reference.

        `is_brief` says that a stored winner is about to take over.
        """
        return None

    def first_offers(self, call: Any) -> list[Offer]:
        """Offers that need no survey. While one of them could run a call, no others are sought."""

    def offers(self, call: Any, call_seconds: float, only: Collection[str] | None) -> list[Offer]:
        """The survey: asks every engine for an offer, or `only` the engines that are named."""
        return []

    def is_ready(self, offer: Offer, call: Any) -> bool:
        """False while a build of the offer needs more calls to learn from."""
        return True

    def guards(self, offer: Offer, call: Any) -> Sequence[Guard]:
        """What a build of the offer would assume, as far as that is known before it is made."""
        return []

    def sample(self, call: Any, offer: Offer, *, to_build: bool) -> Sample | None:
        """Raises only the program's own errors. None if this call will not do."""

    def build(self, offer: Offer, recipe: Recipe, sample: Any) -> Runner: ...

    def verify(self, runner: Runner, sample: Any) -> bool:
        """False if this sample can show nothing. Raises `Wrong`."""

    def audit(self, runner: Runner, call: Any) -> Audit | None:
        """Answers the call by the reference, and compares. None if nothing has been applied."""

    def may_repeat(self, runner: Runner, error: Exception) -> bool: ...

    def announce(self, verdict: Verdict) -> None: ...

    def note_remembered(self, verdicts: Sequence[Verdict]) -> None: ...

    def note_obstacle(self, why: str) -> None: ...

    def note_answer(self, runner: Runner, seconds: float) -> None: ...
