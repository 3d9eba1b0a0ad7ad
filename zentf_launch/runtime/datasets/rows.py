"""A stage's elements as an order of light tokens, and a way to load a batch of those."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from ..compat import data
from ..process.memory import Memory
from ..selection import policy
from ..state import runtime
from .maps import BatchedMap
from .purity import Stamp, stamp_of
from .refusals import Stays
from .vectorising import Column

# From a batch of tokens. It works eagerly, and in a graph.
Load = Callable[[Sequence[Any]], list[Column]]
_BYTES_OF_A_BLOCK, _MOST_ROWS_OF_A_BLOCK, _BYTES_OF_A_STRING = 4e6, 4096, 24
ROWS_COMPARED = 4


class Rows(NamedTuple):
    """In a *table*, a token is the number of a row. In a *stream*, it is an element of `order`."""

    load: Load
    # A table's rows. It is infinite if they are all one constant, and None in a stream.
    size: float | None
    # The dataset of tokens. None takes a table's rows one after another.
    order: Any = None
    # In a stream: its first few tokens.
    first: Sequence[Any] = ()
    # In a stream of records: reads all its tokens, in blocks, and gives the files that it read.
    scan: Callable[[], tuple[Iterable[Sequence[Any]], dict[bytes, Stamp]]] | None = None
    # The files whose contents it holds, or has checked.
    files: dict[bytes, Stamp] = {}  # noqa: RUF012
    # The maps after `load`, of which the first may fail. Fused, an unused result could not.
    fallible: tuple[BatchedMap, ...] = ()
    # Each compares a map with the program's own on other rows at each turn, and gives the error.
    checks: tuple[Callable[[int], float], ...] = ()
    # Whether a stage that did no ordering has been left out of `order` since its last one.
    has_gap: bool = False

    @property
    def is_in_order(self) -> bool:
        return self.order is None and not self.fallible

    def is_current(self) -> bool:
        return all(stamp_of(path) == stamp for path, stamp in self.files.items())

    def tokens(self) -> Any:
        if self.order is None and self.size == math.inf:
            raise Stays("it repeats one element")
        return tf.data.Dataset.range(self.size) if self.order is None else self.order

    def sample(self, turn: int) -> tuple[list[Column], int]:
        """The columns of a few rows, and how many those are."""
        tokens = self.first
        if self.size is not None:
            size = int(min(self.size, 2**30))
            spread = range(turn, turn + size, -(-size // ROWS_COMPARED))
            tokens = [tf.constant([at % size for at in spread], tf.int64)]
        columns = self.load(tokens)
        for later in self.fallible:
            columns = later(columns)
        return columns, len(tokens[0])

    def batch_of(self, *tokens: Any) -> tuple[Any, ...]:
        return tuple(each.for_each(tf.shape(tokens[0])[0]) for each in self.load(tokens))

    def blocks(self) -> Iterator[Sequence[Any]]:
        """All of a table. Each block begins with the row before it, which ties their shapes."""
        assert self.size
        rows, size = rows_of_a_block(bytes_of(self.batch_of(tf.zeros(1, tf.int64)))), int(self.size)
        for start in range(0, size, rows):
            tokens = tf.range(max(start - 1, 0), min(start + rows, size), dtype=tf.int64)
            yield [each[min(start, 1) :] for each in self.batch_of(tokens)]


def rows_of_a_block(bytes_of_a_row: float) -> int:
    return int(min(_BYTES_OF_A_BLOCK // max(bytes_of_a_row, 1) + 1, _MOST_ROWS_OF_A_BLOCK))


def bytes_of(tensors: Iterable[Any]) -> int:
    total = 0
    for each in tensors:
        is_text = each.dtype == tf.string
        total += each.shape.num_elements() * (_BYTES_OF_A_STRING if is_text else each.dtype.size)
        total += int(tf.strings.length(each).numpy().sum()) if is_text else 0
    return total


def room_for_a_table() -> float:
    return policy.room_for_a_table(runtime.memory.room())


def table_of(tensors: Sequence[Any]) -> Rows:
    if not len(tensors[0]):
        raise Stays("is empty")
    return Rows(lambda at: [Column(tf.gather(x, at[0]), True) for x in tensors], len(tensors[0]))


def at_most(blocks: Iterable[Sequence[Any]], rows: float) -> Iterator[Sequence[Any]]:
    for block in blocks:
        if (rows := rows - len(block[0])) < 0:
            raise Stays("gives far more than the loop takes")
        yield block


def kept(blocks: Iterable[Sequence[Any]]) -> Rows:
    """A table of these blocks of rows. Raises `Stays`, or an op's error."""
    found, room, size = [], room_for_a_table(), 0
    for block in blocks:
        found.append(block)
        size += bytes_of(block)
        if size > room:
            raise Stays("gives more than there is memory to keep")
    if not found:
        raise Stays("is empty")
    table = table_of([tf.concat(list(parts), 0) for parts in zip(*found, strict=True)])
    runtime.memory.charge(table.load, Memory(size, size))
    return table


def dense_specs(dataset: Any) -> list[Any]:
    specs = data.leaves_of(dataset.element_spec)
    if any(type(x) is not tf.TensorSpec or x.dtype in (tf.variant, tf.resource) for x in specs):
        raise Stays("gives something other than plain tensors")
    return list(specs)


def static_specs(dataset: Any) -> list[Any]:
    specs = dense_specs(dataset)
    if not all(each.shape.is_fully_defined() for each in specs):
        raise Stays("gives elements whose shapes can differ")
    return specs


def bytes_of_an_element(dataset: Any) -> int:
    """As far as its type shows."""
    return sum((x.shape.num_elements() or 0) * x.dtype.size for x in dense_specs(dataset))


def flat(dataset: Any) -> Any:
    """With tuples as its elements, and with no reference to the program's object."""
    return data.retyped(dataset, tuple(data.flat_specs(dataset.element_spec)))


def blocks_of(dataset: Any) -> Iterator[Sequence[Any]]:
    """Reads a dataset whose elements have one shape."""
    size = bytes_of_an_element(dataset)
    has_text = any(each.dtype == tf.string for each in static_specs(dataset))
    # A string may be a whole picture.
    blocks = flat(dataset).batch(min(rows_of_a_block(size), 512 if has_text else 4096))
    # A prefetch would read on past an error, and so fill the program's cache without that row.
    (options := tf.data.Options()).experimental_optimization.inject_prefetch = False
    return iter(blocks.with_options(options))  # type: ignore[no-any-return]


def windows_of(rows: Rows, size: int, shift: int, stride: int) -> Rows:
    """The whole windows over a table in order."""
    if not rows.is_in_order or rows.size in (None, math.inf):
        raise Stays("cuts windows from elements that are not in memory")
    assert rows.size
    if (count := (rows.size - (size - 1) * stride - 1) // shift + 1) < 1:
        raise Stays("is empty")

    def load(tokens: Sequence[Any]) -> list[Column]:
        places = tokens[0][:, None] * shift + tf.range(size, dtype=tf.int64) * stride
        found = rows.batch_of(tf.reshape(places, [-1]))
        shapes = (tf.concat([tf.shape(places), tf.shape(each)[1:]], 0) for each in found)
        return [Column(tf.reshape(*pair), True) for pair in zip(found, shapes, strict=True)]

    return rows._replace(load=load, size=count)


def zipped(parts: Sequence[Rows]) -> Rows:
    if not all(each.is_in_order for each in parts):
        raise Stays("joins elements that are shuffled or not in memory")
    return Rows(
        lambda tokens: [column for each in parts for column in each.load(tokens)],
        min(each.size or 0 for each in parts),
        files={path: stamp for each in parts for path, stamp in each.files.items()},
        checks=tuple(check for each in parts for check in each.checks),
    )
