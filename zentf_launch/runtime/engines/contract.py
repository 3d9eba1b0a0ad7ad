"""What the selection asks of an engine, and what it gets back."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

from ..assumptions.precision import FP32, Precision
from ..config import Config
from ..graph.editable import Graph
from ..process.memory import Memory


class Refusal(Exception):
    """Why an engine must not take a graph. `offer` returns one, and `build` raises one."""

    # Whether another try could end otherwise.
    may_pass = False


class Postponed(Refusal):
    """A refusal that is down to this call, and that a later one may not meet."""

    may_pass = True


class Sharing(NamedTuple):
    """How a build serves calls that overlap. Unless it is `ALONE`, lone calls pass it by."""

    # So many calls run at once, each on its share of the threads.
    streams: int = 1
    # Up to so many waiting calls run as one batch.
    merged_calls: int = 1

    def __str__(self) -> str:
        if self.merged_calls > 1:
            return f"up to {self.merged_calls} calls in a batch"
        return f"{self.streams} streams"


ALONE = Sharing()


class Terms(NamedTuple):
    """What an engine is asked to make an offer on."""

    precision: Precision = FP32
    # The arguments whose present values a build may hold: variables whose writes will be seen.
    freezable: frozenset[str] = frozenset()
    # From 0 to 1, how much of a call's time goes to arithmetic that no engine does faster.
    saturation: float = 0.0


class Offer(NamedTuple):
    """An engine's offer to build a function: what the build assumes, costs and should gain."""

    engine: str
    precision: Precision
    seconds: float
    # How likely the build is to win its race, and the share of a call's time that it would save.
    chance: float
    share: float
    memory: Memory = Memory()
    # What the engine's first build in a process takes besides.
    first_memory: Memory = Memory()
    # What its verification takes for a moment.
    verifying_memory: Memory = Memory()
    # The arguments whose values are built in.
    frozen: frozenset[str] = frozenset()
    # Whether a build can leave sizes open, and whether knowing them makes another build.
    takes_open_sizes: bool = True
    takes_exact_sizes: bool = True
    # The time of each call that open sizes cost.
    seconds_for_open_sizes: float = 0.0
    # Whether a build for open sizes is right at all of them by construction.
    is_proven: bool = False
    # Whether most of the build is one compile of seconds, which an exit would have to wait for.
    holds_up_exit: bool = False
    # The user asked for it: it is verified, but neither waits nor races.
    is_forced: bool = False
    # A trace of eager code, which is made on the program's own thread, in one of its calls.
    is_trace: bool = False
    # Whether it could also be built with streams, or for merged calls. The policy sets `sharing`.
    takes_streams: bool = False
    takes_merged_calls: bool = False
    sharing: Sharing = ALONE


class Executable(Protocol):
    """A build, ready to run."""

    def __call__(self, args: Sequence[Any], /) -> list[Any] | None:
        """None means that nothing has changed and TensorFlow must run this call."""


class Engine(Protocol):
    """Something that can run a graph. It keeps nothing between calls of its methods."""

    name: str

    def __init__(self, config: Config) -> None: ...

    def offer(self, graph: Graph, terms: Terms) -> Offer | Refusal:
        """Changes nothing."""

    def build(self, graph: Graph, offer: Offer, args: Sequence[Any]) -> Executable:
        """May edit the graph, and write the variables in `args` that the graph writes."""


class Layer(NamedTuple):
    """A matmul or a convolution that can run in int8."""

    name: str
    work: float


class Quantiser(Protocol):
    """Builds one body in int8. A `PartialEngine` whose row says `has_int8` makes it."""

    layers: list[Layer]
    # False if only the weights become integers.
    has_activations: bool

    def calibrate(self, calls: Sequence[Sequence[Any]]) -> list[Any]:
        """For each layer, its scales as JSON."""

    def build(self, scales: Sequence[Any], in_fp32: Collection[int]) -> Executable: ...
