"""Reads the stages before a pipeline's `batch` as `Rows`.

An error must come at the batch at which TensorFlow would raise it. So a map that can fail moves
past a shuffle only once it has passed on every row, and a pipeline that does fail stays as it is.
"""

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ..compat import core, data
from ..graph.editable import Graph
from ..selection import policy
from . import purity, stages
from .demand import Demand
from .maps import BatchedMap, require_light
from .refusals import OP_ERRORS, Stays
from .rows import (
    ROWS_COMPARED,
    Rows,
    at_most,
    blocks_of,
    bytes_of,
    bytes_of_an_element,
    dense_specs,
    flat,
    kept,
    room_for_a_table,
    static_specs,
    table_of,
    windows_of,
    zipped,
)
from .vectorising import Column

# What is known of each stage, for all the pipelines that share it.
_known: "weakref.WeakKeyDictionary[Any, Rows]" = weakref.WeakKeyDictionary()
# The stages that were read in vain, with the reason.
_unfit: "weakref.WeakKeyDictionary[Any, Stays]" = weakref.WeakKeyDictionary()
_PASSES_THAT_PAY = 2


def forget(last: Any) -> None:
    for stage in data.stages_of(last):
        _known.pop(stage, None)


def _as_columns(tokens: Sequence[Any]) -> list[Column]:
    return [Column(each, True) for each in tokens]


def _stream(stage: Any, start: Any) -> Rows:
    """The program's own stage gives the tokens. `start` has such elements, and draws no seed."""
    static_specs(stage)
    if (first := next(iter(flat(start).take(ROWS_COMPARED).batch(ROWS_COMPARED)), None)) is None:
        raise Stays("is empty")
    return Rows(_as_columns, None, flat(stage), first)


def _batches_each_window(stage: Any, window: Any) -> bool:
    """Whether a `flat_map` makes one element of each whole window, and nothing of any other."""
    if data.kind_of(window) != "Window":
        return False
    graph = Graph.of_function(core.atomic_of(data.functions_of(stage)[0]))
    node = graph.nodes[graph.outputs[0][0]]
    while node.op == "Identity":
        node = graph.nodes[node.inputs[0][0]]
    batches = [graph.nodes[x] for x, _ in node.inputs] if node.op == "ZipDataset" else [node]
    if [x.op == "BatchDatasetV2" and x.inputs[0][0] for x in batches] != graph.args:
        return False
    size, drops = data.number(window, "size"), data.number(window, "drop_remainder")
    return all(
        graph.value(x.inputs[1]) == size and (drops or graph.value(x.inputs[2])) for x in batches
    )


class Reader:
    """For one loop. Each of its methods raises `Stays`."""

    def __init__(self) -> None:
        # What was done, for the report, and the first stage that is left to TensorFlow.
        self.done = set[str]()
        self.obstacle: Stays | None = None
        # Whether more passes would pay for more.
        self.is_provisional = False

    def rows(self, stage: Any, demand: Demand) -> Rows:
        found, done = _known.get(stage), set(self.done)
        if found and not (found.files and demand.is_repeated) and found.is_current():
            self.done.add("reuses what it has read")
            return found
        try:
            found = self._modelled(stage, demand)
        except Stays as stays:
            self.done = done
            self.obstacle = self.obstacle or stays.at(stage)
            found = self._as_it_is(stage, demand)
        if found.size is not None and not (found.fallible or self.is_provisional):
            _known[stage] = found
        return found

    def _pays(self, stage: Any, demand: Demand, size: float, passes: int) -> bool:
        """To read all of a stage now, for a loop that would read it so many times."""
        taken = demand.limit if demand.is_repeated else min(demand.limit, size)
        pays = policy.reading_ahead_pays(demand.passes_over(stage), taken, size, passes)
        self.is_provisional |= not pays
        return pays and stage not in _unfit

    def _kept(self, stage: Any, read: Callable[[], Rows]) -> Rows:
        try:
            table = read()
        except Stays as stays:
            raise _unfit.setdefault(stage, stays.at(stage)).at(stage) from None
        except OP_ERRORS:
            raise _unfit.setdefault(stage, Stays("raises an error", stage=stage)).at(
                stage
            ) from None
        forget(stage)
        return table

    def _as_it_is(self, stage: Any, demand: Demand) -> Rows:
        """The program's own stage runs, once for all passes or as a stream."""
        assert self.obstacle
        try:
            files = purity.files_behind(stage)
            static_specs(stage)
        except Stays:
            raise self.obstacle.at(stage) from None
        # A look at a cache starts it. A stage after it may read on past an error, and complete it.
        caches = [each for each in data.stages_of(stage) if data.kind_of(each) == "Cache"]
        read = functools.partial(blocks_of, stage)
        may_read = all(each is stage for each in caches)
        if may_read and (table := self._read_once(stage, demand, files, _PASSES_THAT_PAY, read)):
            return table
        if caches:
            raise self.obstacle.at(stage)
        return _stream(stage, stage)

    def _read_once(
        self, stage: Any, demand: Demand, files: Any, passes: int, blocks: Callable[[], Any]
    ) -> Rows | None:
        """A pass that repeats would never see a file change, so files are kept only without."""
        size = int(stage.cardinality()) if passes > 1 else -1
        row = bytes_of_an_element(stage)
        least = max(size * row, sum(stamp[0] for stamp in files.values()) * (passes == 1))
        if (files and demand.is_repeated) or least > room_for_a_table() or not policy.is_light(row):
            return None
        if not self._pays(stage, demand, size if size > 0 else demand.limit, passes):
            return None
        most = policy.most_rows_ahead(demand.passes_over(stage), demand.limit)
        try:
            table = self._kept(stage, lambda: kept(at_most(blocks(), most)))
        except Stays as stays:
            self.obstacle = self.obstacle or stays
            return None
        self.done.add("reads its start once")
        return table._replace(files=files)

    def _modelled(self, stage: Any, demand: Demand) -> Rows:
        kind, inputs = data.kind_of(stage), data.inputs_of(stage)
        on_input = demand.on_input_of(stage)
        if kind in ("TensorSlice", "Tensor", "Range"):
            return self._source(stage, kind)
        if kind == "Csv" or purity.reads_files(stage):
            return self._records(stage, demand)
        if kind == "Zip":
            return zipped([self.rows(each, on_input) for each in inputs])
        if kind == "FlatMap" and _batches_each_window(stage, window := inputs[0]):
            cut = (data.number(window, name) for name in ("size", "shift", "stride"))
            self.done.add("gathers windows")
            return windows_of(self.rows(data.inputs_of(window)[0], on_input), *cut)
        if kind == "Batch" and data.number(stage, "drop_remainder"):
            size = data.number(stage, "batch_size")
            return windows_of(self.rows(inputs[0], on_input), size, size, 1)
        if kind in ("Prefetch", "Options", *purity.SHELLS):
            if kind == "Prefetch" and not data.number(stage, "buffer_size"):
                raise Stays("prefetches nothing")
            return self.rows(inputs[0], on_input)._replace(has_gap=True)
        if kind == "Map":
            purity.require_pure(stage)
            require_light(bytes_of_an_element(stage))
            try:
                batched = BatchedMap(stage)
            except Stays as stays:
                return self._mapped_once(stage, demand, stays)
            return self._mapped(stage, batched, self.rows(inputs[0], on_input), demand)
        if kind == "Cache" and data.setting(stage, "filename") == "":
            return self._cached(stage, inputs[0], demand)
        if kind in stages.ORDERING:
            return self._ordered(stage, self.rows(inputs[0], on_input))
        purity.require_pure(stage, frozenset(x for x in purity.ops_of(stage) if "Dataset" in x))
        raise Stays("is not modelled")

    def _source(self, stage: Any, kind: str) -> Rows:
        static_specs(stage)
        if kind == "TensorSlice":
            self.done.add("gathers each batch")
            return table_of(data.setting(stage, "tensors"))
        if kind == "Tensor":
            shared = [Column(each, False) for each in data.setting(stage, "tensors")]
            return Rows(lambda tokens: shared, 1)
        start, step, dtype = (data.setting(stage, x) for x in ("start", "step", "output_type"))
        if (size := int(stage.cardinality())) < 1:
            raise Stays("is empty or endless")
        return Rows(lambda tokens: [Column(tf.cast(start + step * tokens[0], dtype), True)], size)

    def _records(self, stage: Any, demand: Demand) -> Rows:
        """Of files, whose names may be shuffled."""
        listing = data.inputs_of(stage)
        done = set(self.done)
        names = self.rows(listing[0], Demand(_PASSES_THAT_PAY)) if listing else None
        self.done = done
        if names is None or names.is_in_order:
            files = purity.files_behind(stage)
            read = functools.partial(blocks_of, flat(stage))
            table = self._read_once(stage, demand, files, 1, read)
            return table or _stream(stage, stage)._replace(scan=lambda: (read(), files))
        if names.fallible or names.size in (None, math.inf):
            raise Stays("reads files whose names are not known")
        paths = tf.concat([block[0] for block in names.blocks()], 0)
        options, ends = stages.interleaving(stage), [0]

        def one_file(at: int) -> Any:
            return stages.flat_mapped(stage, tf.data.Dataset.from_tensors(paths[at]))

        def blocks() -> Any:
            for at in range(len(paths)):
                ends.append(ends[-1])
                for block in blocks_of(one_file(at)):
                    ends[-1] += len(block[0])
                    yield block

        is_repeated = any(data.kind_of(each) == "Repeat" for each in data.stages_of(stage))
        demand = demand._replace(is_repeated=demand.is_repeated or is_repeated)
        files = names.files | purity.stamps_of(paths)
        if not (table := self._read_once(stage, demand, files, 1, blocks)):
            return _stream(stage, one_file(0))._replace(scan=lambda: (blocks(), files))
        bounds = tf.constant(ends, tf.int64)
        rows_of_file = tf.autograph.experimental.do_not_convert(
            lambda at: tf.data.Dataset.range(bounds[at], bounds[at + 1])
        )
        return table._replace(order=names.order.interleave(rows_of_file, **options))

    def _cached(self, stage: Any, source: Any, demand: Demand) -> Rows:
        """The program's cache may be passed by only where nothing before it can change."""
        if purity.files_behind(stage):
            raise Stays("holds what was read from files")
        rows = self.rows(source, demand)
        if not rows.is_in_order or rows.size == math.inf:
            raise Stays("holds elements that are not in memory")
        if rows.checks and self._pays(stage, demand, rows.size or 0, _PASSES_THAT_PAY):
            return self._kept(stage, lambda: kept(rows.blocks()))
        if stage in _unfit:
            raise _unfit[stage].at(stage)
        return rows

    def _ordered(self, stage: Any, rows: Rows) -> Rows:
        kind = data.kind_of(stage)
        count = data.number(stage, "count") if kind in ("Repeat", "Take", "Skip") else None
        if rows.is_in_order and rows.size and count is not None:
            if kind == "Repeat" and count < 0 and not any(x for _, x in rows.sample(0)[0]):
                return rows._replace(size=math.inf)
            if kind == "Take" and count > 0:
                return rows._replace(size=min(rows.size, count))
            if kind == "Skip" and 0 <= count < rows.size:
                load = rows.load
                return rows._replace(load=lambda x: load([x[0] + count]), size=rows.size - count)
        if rows.fallible and kind not in ("Take", "Repeat"):
            cure = f"move the map after {kind.lower()}()"
            raise Stays("follows a map that can fail, on data that is not in memory", cure)
        tokens = rows.tokens()
        if kind == "Repeat" and rows.has_gap:
            # TensorFlow fuses a shuffle with a repeat right after it, which draws in another way.
            tokens = tokens.take(2**62)
        return rows._replace(order=stages.again(stage, tokens), has_gap=False)

    def _mapped(self, stage: Any, batched: BatchedMap, rows: Rows, demand: Demand) -> Rows:
        given, count = rows.sample(0)
        batched.trace(given)
        checks = *rows.checks, lambda turn: batched.error_on(*rows.sample(turn))
        batched.error_on(given, count)
        self.done.add("maps whole batches")
        # TensorFlow itself leaves out a map that changes nothing.
        has_gap = rows.has_gap or not purity.ops_of(stage) <= {"Identity"}
        mapped = rows._replace(load=lambda x: batched(rows.load(x)), checks=checks, has_gap=has_gap)
        if not (batched.vectoriser.may_fail or rows.fallible):
            return mapped
        is_table = rows.size not in (None, math.inf) and not rows.fallible
        if is_table and self._pays(stage, demand, rows.size or 0, 1):
            is_larger = bytes_of(x for x, _ in mapped.sample(0)[0]) > 4 * bytes_of(
                x for x, is_batched in given if is_batched
            )
            return self._kept(stage, functools.partial(_validated, mapped, keeps=not is_larger))
        if batched.vectoriser.needs_like_rows:
            raise _unfit.get(stage, Stays("has not been read often enough to check")).at(stage)
        is_scannable = rows.scan and demand.is_reordered and not rows.fallible
        if is_scannable and self._pays(stage, demand, demand.limit, _PASSES_THAT_PAY):
            most = policy.most_rows_ahead(demand.passes_over(stage), demand.limit)
            return self._kept(stage, functools.partial(_scanned, mapped, most))
        return mapped._replace(load=rows.load, fallible=(*rows.fallible, batched))

    def _mapped_once(self, stage: Any, demand: Demand, why: Stays) -> Rows:
        """After a shuffle, a map of single elements is still a function of the row."""
        is_shuffled = any(data.kind_of(each) == "Shuffle" for each in data.stages_of(stage))
        is_static = all(each.shape.is_fully_defined() for each in dense_specs(stage))
        if not (
            is_shuffled and is_static and self._pays(stage, demand, demand.limit, _PASSES_THAT_PAY)
        ):
            raise why
        rows = self.rows(data.inputs_of(stage)[0], demand)
        if rows.is_in_order or rows.fallible or rows.size in (None, math.inf):
            raise why
        self.obstacle = self.obstacle or why.at(stage)
        whole = rows._replace(order=None)
        elements = whole.tokens().batch(ROWS_COMPARED**3)
        elements = data.MapDataset(
            elements, tf.autograph.experimental.do_not_convert(whole.batch_of)
        )
        mapped = functools.partial(stages.again, stage, elements.unbatch())
        table = self._read_once(
            stage, demand, rows.files, _PASSES_THAT_PAY, lambda: blocks_of(mapped())
        )
        if table is None:
            raise why
        return table._replace(order=rows.order, has_gap=True)


def _validated(rows: Rows, *, keeps: bool) -> Rows:
    """Once all of a table has been loaded without an error, no order of it can have one."""
    blocks = rows.blocks()
    first = next(blocks)
    if keeps and bytes_of(first) / len(first[0]) * (rows.size or 0) < room_for_a_table():
        return rows._replace(load=kept(itertools.chain([first], blocks)).load, checks=())
    for _ in blocks:
        pass
    return rows


def _scanned(rows: Rows, most: float) -> Rows:
    """The same for a stream of records, which stay in their files."""
    assert rows.scan
    blocks, files = rows.scan()
    for tokens in at_most(blocks, most):
        rows.load(tokens)
    return rows._replace(files=files)
