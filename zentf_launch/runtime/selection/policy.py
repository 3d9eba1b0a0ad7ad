"""When a build is worth making. Every function here is pure, and they hold every such number.

There is one question: does time left x chance of a win x share saved exceed the cost? A Keras loop
says how much time is left. Any other program is taken to go on for as long as it has run.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..assumptions.precision import FP32
from ..assumptions.sizes import Pattern, Sizes, fits, is_exact, widened
from ..engines.contract import ALONE, Offer, Sharing
from ..process.memory import Memory, Room
from .verdicts import History, Outcome, Recipe, Tally, Verdict

# A program of this many calls is never made to wait for a build.
_FEWEST_CALLS = 5
# The policy is asked before each of the first calls, as a Keras loop may be about to pay for much.
CALLS_WATCHED = _FEWEST_CALLS + 2
_MOST_EXACT_BUILDS = 8
_MOST_MERGED_CALLS = 16
# On a guess, a compile of several seconds may take this share of the run so far, and no more.
_STAKE = 0.04
# What such a compile counts for, as a share of its time: the program may end during it and have to
# wait. It counts for more where it takes a core from the program.
_SHARE_FOR_AN_EXIT, _SHARE_FOR_A_CORE = 0.2, 0.1
# The calls that verify it take about this many of the program's own.
_CALLS_FOR_VERIFYING = 2
# A loop that is known to end soon is followed by others, but that counts for this much less.
_FAITH_IN_FURTHER_LOOPS = 0.25
# An engine that has won is seldom beaten by those after it in the table.
_CHANCE_AFTER_A_WIN = 0.1
_LARGEST_SHARE_OF_OPEN_SIZES = 0.2
# A build that would fill the free memory costs this many times more.
_COST_OF_MEMORY = 10
# A winner must be this much faster, so that noise does not crown it, and this much more for each
# time that it would double the process's memory.
_MARGIN, _MARGIN_FOR_MEMORY = 0.03, 0.1
_LONGEST_REST = 64
# Undisturbed calls of one size take up to this many times their quickest, on average.
_MEAN_OVER_QUICKEST = 1.3
# Weights beyond the caches, which a call reads at this rate, are read faster from huge pages.
_BYTES_BEYOND_THE_CACHES, _BYTES_A_SECOND_OF_A_STREAM = 64e6, 1e10
# What Keras's loop and a call cost for one batch, whatever its size.
_SECONDS_FOR_EACH_BATCH = 0.0004
# What a call loses when its function runs in parts, and the share of a call at which that matters.
_SECONDS_FOR_A_CUT, _SHARE_OF_A_COSTLY_CUT = 0.00015, 0.03
# Run time between two looks at the policy.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.01, 0.25
# A benchmark goes on warming up while a build is due within this much run time.
SOON = 30.0
# After this much run time, a challenge whose sizes do not come back is called off.
LONGEST_CHALLENGE = 30.0
# An engine's checks may decline the very call that was to verify it.
MOST_VERIFICATIONS = 8
SURVEY, TRACE = "survey", "trace"
# A stored verdict is found anew after this many runs or seconds, in case noise decided it.
_USES_OF_A_VERDICT, _LIFE_OF_A_VERDICT = 10, 30 * 86400
# A call that reads so many attributes takes about a tenth of a second to trace.
_READS_OF_A_STORED_GRAPH = 1000
# What an earlier run settled holds until this one has run that many times as long.
_TIMES_AS_LONG = 3
# A process waits for a sibling's verdict for this much of its own run time.
LONGEST_WAIT_FOR_A_SIBLING = 10.0
CALLS_FOR_A_MEAN = 3
# Audits take this share of a runner's run time.
_SHARE_FOR_AUDITS = 0.01
# These calls of a runner are audited too, if that is quick or small beside the time it replaced.
_EARLY_AUDITS = (4, 16, 64, 256, 1024)
_QUICK_AUDIT, _SHARE_FOR_EARLY_AUDITS = 0.02, 0.04
# After a slight mismatch the next calls are audited, until so many have been right.
_AUDITS_TO_CLEAR_A_DOUBT = 4
# A trace whose calls are this many times as quick as the quickest eager one needs no more turns.
CLEAR_LEAD = 1.5
# Tracing takes as long as the Python of so many calls. Through engines, any trace saves this share.
_CALLS_OF_PYTHON_IN_A_TRACE, _LEAST_SHARE_OF_A_TRACE = 4, 0.25
# A function is tried as a step after its eager ops have taken this long, and so much of its time.
_SECONDS_OF_A_HOT_STEP, _SHARE_OF_A_HOT_STEP = 0.05, 0.2
# After a try that failed, the next waits for this many times its cost, and longer with each one.
_WAIT_AFTER_A_TRY, _GROWTH_OF_THAT_WAIT = 10, 4
# A call of fewer ops gains nothing as a graph, and one of more is a loop that would be unrolled.
_FEWEST_OPS_OF_A_STEP, MOST_OPS_OF_A_STEP = 6, 6000
_FEWEST_DISPATCHES_OF_A_STEP = 5
# What an op's Python and dispatch can take. Under `tape.gradient`, its backward graph counts too.
_SECONDS_FOR_AN_OP, _SECONDS_FOR_A_BACKWARD_OP = 0.0003, 0.005
_CALLS_OF_A_HOPELESS_STEP, _TRACES_OF_A_HOPELESS_STEP = 64, 4
# Looking for steps takes at most this share of a program's time.
_SHARE_FOR_LOOKING = 0.005
# So many closures of one function's code become steps.
MOST_CLOSURES = 8
# Planning a dataset's twin takes about as long as it saves on so many elements.
_ELEMENTS_FOR_A_TWIN = 8000
# A map's own cost hides the cost of calling it for elements of so many bytes.
_LARGEST_LIGHT_ELEMENT = 128e3
# A table's parts and the table are in memory together for a moment.
_LARGEST_TABLE, _SHARE_FOR_A_TABLE = 1e9, 0.5


class Outlook(NamedTuple):
    """The circumstances of a decision."""

    # The run time that the loop which is calling has left, if it has said so.
    horizon: float | None = None
    # Whether that is known from an earlier run, which showed the first calls already.
    is_remembered: bool = False
    # Whether an earlier run has raced these sizes, so that only its winners are built.
    is_settled: bool = False
    # The time of a call, or zero while that is not known.
    call_seconds: float = 0.0
    # Why nothing may be chosen by the clock, if so.
    untimed: str | None = None
    patience: float = 1.0
    threads: int = 2
    # How many cores the program keeps busy. Under a CPU quota, all count as busy.
    busy_cores: float = 0.0
    # Measured over estimated build time, for the engines that have been timed.
    factors: Mapping[str, float] = {}
    loaded: frozenset[str] = frozenset()
    room: Room = Room()
    # The offers that need more calls to learn from.
    unready: frozenset[Offer] = frozenset()


class Wait(NamedTuple):
    """Nothing pays for this much more run time. `why` names an obstacle that time will not lift."""

    seconds: float
    why: str | None = None


class Build(NamedTuple):
    """Build this now: beside the program, or before its call."""

    offer: Offer
    recipe: Recipe
    at_once: bool = False


Action = Wait | Build


def survey_of(nodes: int) -> Offer:
    """Finding out which engines can take a function has a cost too, and starts a thread."""
    memory = Memory(4e3 * nodes, 80e6)
    return Offer(SURVEY, FP32, 0.01 + 0.00008 * nodes, 1, 0.06, memory, takes_exact_sizes=False)


def trace_of(layers: int, updated_variables: int = 0) -> Offer:
    parts = layers + 4 * updated_variables
    size = 2e6 + 0.3e6 * parts
    return Offer(TRACE, FP32, 0.03 + 0.003 * parts, 1, 0.9, Memory(size, size), is_trace=True)


def trace_of_step(ops: int) -> Offer:
    size = 2e6 + 5e4 * ops
    return trace_of(0)._replace(seconds=0.05 + 0.0003 * ops, memory=Memory(size, size))


def pause_between_looks(run_seconds: float, patience: float) -> float:
    """At the stack, each of which takes some ten microseconds."""
    return patience * min(0.005 + 0.002 * run_seconds, 0.03)


def pause_after(seconds: float, patience: float) -> float:
    """After a search or a sweep that took this long."""
    return patience * seconds / _SHARE_FOR_LOOKING


def saving_of_ops(ops: int, seconds: float, *, is_backward: bool) -> float:
    """The most that a trace would save of this time, in which so many eager ops ran."""
    return min(seconds, ops * (_SECONDS_FOR_A_BACKWARD_OP if is_backward else _SECONDS_FOR_AN_OP))


def is_hot_step(
    calls: int, most_ops: int, saving: float, seconds: float, tries: int, ops: int, patience: float
) -> bool:
    """Of a function that took `seconds` in the calls that were seen, and was tried so often."""
    growth = _GROWTH_OF_THAT_WAIT**tries
    is_repeated = calls >= max(_FEWEST_CALLS * patience, 2) * growth
    wait = growth * _WAIT_AFTER_A_TRY * trace_of_step(ops).seconds if tries else 0
    least = patience * max(_SECONDS_OF_A_HOT_STEP, wait, _SHARE_OF_A_HOT_STEP * seconds)
    return bool(is_repeated and most_ops <= MOST_OPS_OF_A_STEP and saving >= least)


def has_enough_ops(ops: int, patience: float) -> bool:
    return ops >= patience * _FEWEST_OPS_OF_A_STEP


def has_enough_dispatches(dispatches: int, patience: float) -> bool:
    """A dispatch is an eager op or the call of a trace."""
    return dispatches >= patience * _FEWEST_DISPATCHES_OF_A_STEP


def is_step_hopeless(calls: int, seconds: float, ops: int) -> bool:
    """After so many eager calls in a row. Its arguments may be new each time, for one."""
    is_late = seconds > _TRACES_OF_A_HOPELESS_STEP * trace_of_step(ops).seconds
    return calls > _CALLS_OF_A_HOPELESS_STEP and is_late


def for_crowds(offers: Sequence[Offer], callers: int, most_streams: int) -> Iterator[Offer]:
    """The same builds for so many callers at once. Rounding up spares a build for each new one."""
    callers = 1 << (callers - 1).bit_length()
    for offer in (x._replace(is_forced=False, chance=0.8 * x.chance, share=0.25) for x in offers):
        if offer.takes_streams and (streams := min(callers, most_streams)) > 1:
            yield offer._replace(sharing=Sharing(streams=streams))
        # Of two callers, one runs and the other finds nobody to wait with.
        if offer.takes_merged_calls and callers > 2:
            sharing = Sharing(merged_calls=min(callers, _MOST_MERGED_CALLS))
            yield offer._replace(sharing=sharing, takes_open_sizes=False, seconds=2 * offer.seconds)


def chunking_pays(batches: int, layers: int, patience: float) -> bool:
    """`batches` is how many `predict` has been asked for so far, the present call's included."""
    return batches * _SECONDS_FOR_EACH_BATCH > patience * trace_of(layers).seconds


def rejoining_pays(history: History, patience: float) -> bool:
    """Of a function that was cut for an engine's sake. TensorFlow must set up the whole anew."""
    is_costly = patience * _SHARE_OF_A_COSTLY_CUT * history.quickest < _SECONDS_FOR_A_CUT
    return is_costly and history.calls * _SECONDS_FOR_A_CUT > patience * history.first_seconds


def twin_pays(elements: float, patience: float) -> bool:
    return elements >= patience * _ELEMENTS_FOR_A_TWIN


def is_light(bytes_of_an_element: int) -> bool:
    return bytes_of_an_element <= _LARGEST_LIGHT_ELEMENT


def reading_ahead_pays(passes: int, taken: float, size: float, passes_needed: int) -> bool:
    """To read a stage of `size` elements at once, where each pass takes `taken` of them."""
    return passes * (1 if taken == size else 2 * taken / size) >= passes_needed if passes else False


def most_rows_ahead(passes: int, taken: float) -> float:
    """Where a stage's size shows only as it is read."""
    return 2 * passes * taken


def room_for_a_table(room: Room) -> float:
    return min(_LARGEST_TABLE, _SHARE_FOR_A_TABLE * min(room.spare))


def next_plan(passes: int) -> int:
    return passes + (passes + 1) // 2


def next_audit_of_a_twin(passes: int) -> int:
    return 2 * passes


def is_too_early(history: History, patience: float) -> bool:
    """To weigh any build, which a program of a few calls should not pay for."""
    return history.calls + 1 < _FEWEST_CALLS * patience


def usual_seconds(history: History) -> float:
    """Of one call. The first few share Python's lock with a survey, which inflates their mean."""
    mean = history.seconds / max(history.calls - 1, 1)
    return min(mean, _MEAN_OVER_QUICKEST * history.quickest) if len(history.by_sizes) == 1 else mean


def memory_needed(offer: Offer, outlook: Outlook) -> Memory:
    needed = offer.memory.plus(offer.verifying_memory)
    return needed if offer.engine in outlook.loaded else needed.plus(offer.first_memory)


def _taken(seconds: float, offer: Offer, outlook: Outlook) -> float:
    """What a build takes from the program: Python's lock, and a core."""
    return seconds * (1 if offer.is_trace else 0.25 + 0.7 / outlook.threads)


def _staked_on_a_compile(seconds: float, outlook: Outlook) -> float:
    missing_core = min(max(outlook.busy_cores + 1 - outlook.threads, 0), 1)
    share_of_cores = _SHARE_FOR_A_CORE * missing_core * min(2 / outlook.threads, 1)
    return seconds * (_SHARE_FOR_AN_EXIT + share_of_cores)


def _patterns(
    offer: Offer, history: History, sizes: Sizes, *, is_covered: bool
) -> Iterator[Pattern]:
    if not offer.takes_exact_sizes:
        yield None
        return
    if offer.takes_open_sizes and not is_covered:
        # What was forced is built before anything is known of the sizes to come.
        if offer.is_forced and sizes:
            yield None
        else:
            yield widened(history.envelope, sizes) if history.calls else sizes
    yield sizes


def _next_recipe(
    offer: Offer, history: History, own: Mapping[Recipe, Verdict], sizes: Sizes, *, is_covered: bool
) -> Recipe | None:
    if offer.is_trace and is_covered:
        return None
    stored = [x for x, y in own.items() if y.outcome == "remembered" and fits(sizes, x.sizes)]
    if stored:
        # A trace is as quick for open sizes, so the last one to be needed, the widest, serves all.
        return stored[-1 if offer.is_trace else 0]
    has_room = sum(is_exact(each.sizes) for each in own) < _MOST_EXACT_BUILDS
    for pattern in _patterns(offer, history, sizes, is_covered=is_covered):
        before = own.get(recipe := Recipe(offer.engine, offer.precision, pattern, offer.sharing))
        if not before.is_final if before else has_room or not is_exact(pattern):
            return recipe
    return None


def _wait_for(
    build: Build,
    seconds: float,
    gain: float,
    earned: Tally,
    so_far: tuple[float, float],
    outlook: Outlook,
) -> tuple[float, Build]:
    """The run time until the build pays, and the way in which it then runs.

    `so_far` is the run time of the calls that it would have served, and that of all calls.
    """
    earned_in_all = so_far[0]
    share_of_calls = earned_in_all / so_far[1] if so_far[1] else 1
    offer, seconds, left = build.offer, outlook.patience * seconds, earned.seconds
    cost = _taken(seconds, offer, outlook)
    is_foreseen = outlook.is_remembered and left >= earned_in_all
    # A first call sets attributes that later ones do not, so it is seldom one to trace.
    if earned.calls < max(0 if is_foreseen else _FEWEST_CALLS * outlook.patience, offer.is_trace):
        return max(cost / gain - left, 1e-9), build
    if outlook.horizon is not None:
        # Tracing stops the program until it is there, so it misses none of the time left.
        ahead = share_of_calls * outlook.horizon - (0 if offer.is_trace else seconds)
        if (left > 0 or is_foreseen) and ahead * gain > cost:
            return 0, build
        left *= _FAITH_IN_FURTHER_LOOPS
    if offer.holds_up_exit:
        gain, cost = min(gain, _STAKE), _staked_on_a_compile(seconds, outlook)
        cost += outlook.patience * _CALLS_FOR_VERIFYING * left / max(earned.calls, 1)
    return max(cost / gain - left, 0), build


def _earned(history: History, recipe: Recipe, since: float, *, is_served: bool) -> Tally:
    """The calls that the recipe would have sped up, had it been there."""
    found = Tally()
    if recipe.sizes is not None and is_exact(recipe.sizes):
        source = history.by_sizes.get(recipe.sizes, found)
        found.calls, found.seconds = source.calls, source.seconds
    else:
        found.calls, found.seconds = history.calls, history.seconds
    if not is_served and not is_exact(recipe.sizes):
        found.calls, found.seconds = history.unserved.calls, history.unserved.seconds
    if recipe.sharing != ALONE:
        found.calls = min(found.calls, history.overlapping.calls)
        found.seconds = min(found.seconds, history.overlapping.seconds)
    found.seconds = min(found.seconds, history.seconds - since)
    return found


def _was_weighed(offer: Offer) -> bool:
    """By an earlier run, which may have met no crowd, or ended before it could calibrate."""
    return (
        offer.engine not in (SURVEY, TRACE)
        and offer.sharing == ALONE
        and not offer.precision.is_int8
    )


def _share_saved(offer: Offer, call_seconds: float) -> float:
    """A trace saves a call's Python, which is a small part of a long call."""
    if not (offer.is_trace and call_seconds):
        return offer.share
    python = offer.seconds / _CALLS_OF_PYTHON_IN_A_TRACE
    return min(max(python / call_seconds, _LEAST_SHARE_OF_A_TRACE), offer.share)


def _options(
    history: History,
    offers: Sequence[Offer],
    verdicts: Mapping[Recipe, Verdict],
    sizes: Sizes,
    outlook: Outlook,
) -> Iterator[tuple[float, Build]]:
    """For each offer, its next build and the wait for it."""
    serving = [
        x for x, found in verdicts.items() if found.outcome == "kept" and fits(sizes, x.sizes)
    ]
    rivalry: dict[Sharing, float] = {}
    for offer in offers:
        if offer.sharing != ALONE and not history.is_crowded:
            continue
        own = {each: verdict for each, verdict in verdicts.items() if each.follows(offer)}
        is_covered = any(each in own for each in serving)
        odds = math.prod(verdict.odds for verdict in own.values())
        chance = offer.chance * rivalry.get(offer.sharing, 1) * odds
        if is_covered and offer.takes_exact_sizes:
            rivalry[offer.sharing] = _CHANCE_AFTER_A_WIN
        recipe = _next_recipe(offer, history, own, sizes, is_covered=is_covered)
        if recipe is None or (offer.is_forced and serving and not is_covered):
            continue
        if offer in outlook.unready:
            yield SHORTEST_PAUSE + outlook.patience * LONGEST_PAUSE / 4, Build(offer, recipe)
            continue
        if offer.is_forced and not serving and all(each.is_final for each in own.values()):
            yield 0, Build(offer, recipe, at_once=True)
            continue
        share, before = _share_saved(offer, outlook.call_seconds), own.get(recipe)
        if is_covered:
            share = min(
                offer.seconds_for_open_sizes / history.quickest, _LARGEST_SHARE_OF_OPEN_SIZES
            )
        if before and before.outcome == "remembered":
            chance, share = 1, max(1 - 1 / (before.speed_up or 1), 0) or offer.share
        elif outlook.is_settled and not (before and before.speed_up) and _was_weighed(offer):
            continue
        if outlook.untimed or not chance * share:
            continue
        # However cheap a try is, each one that fails puts off the next.
        if chance < offer.chance and any(
            history.calls < x.at_call + 1 / x.odds - 2 for x in own.values()
        ):
            yield SHORTEST_PAUSE, Build(offer, recipe)
            continue
        seconds = offer.seconds * outlook.factors.get(offer.engine, 1)
        # A trace is verified on the program's own time.
        seconds += outlook.call_seconds * offer.is_trace
        if before and before.build_seconds:
            seconds = before.build_seconds
        seconds *= 1 + _COST_OF_MEMORY * offer.memory.resident / max(outlook.room.free.resident, 1)
        since = max(history.stable_since.get(offer, 0), before.at if before else 0)
        earned = _earned(history, recipe, since, is_served=bool(serving))
        all_calls = _earned(history, recipe, 0, is_served=bool(serving))
        build = Build(offer, recipe, at_once=offer.is_trace)
        yield _wait_for(
            build, seconds, chance * share, earned, (all_calls.seconds, history.seconds), outlook
        )


def next_action(
    history: History,
    offers: Sequence[Offer],
    verdicts: Mapping[Recipe, Verdict],
    sizes: Sizes,
    outlook: Outlook,
) -> Action:
    """What to do before a call of these sizes."""
    soonest = Wait(math.inf, outlook.untimed)
    for wait, build in _options(history, offers, verdicts, sizes, outlook):
        room = outlook.room.free if build.offer.is_forced else outlook.room.spare
        if not (needed := memory_needed(build.offer, outlook)).fits(room):
            name = "any engine" if build.offer.engine == SURVEY else build.recipe
            size = needed.resident if needed.resident > room.resident else needed.virtual
            why = f"not on {name}: the memory has no room for {size / 1e6:.0f} MB more"
            soonest = soonest._replace(why=soonest.why or why)
        elif wait <= 0:
            return build
        elif wait < soonest.seconds:
            soonest = soonest._replace(seconds=wait)
    return soonest


def check_pays(offer: Offer, speed_up: float | None, calls: int, patience: float) -> bool:
    """Checking a size costs one more call. `calls` is how often that size has come before."""
    share = 1 - 1 / speed_up if speed_up else offer.share
    return offer.is_forced or calls * share >= patience * (1 - share)


def is_bound_by_memory(offer: Offer, call_seconds: float) -> bool:
    """Until a call has been timed, any large build is taken to be."""
    size = offer.memory.resident if offer.frozen else 0
    is_quick = call_seconds == math.inf or size > _BYTES_A_SECOND_OF_A_STREAM * call_seconds
    return size > _BYTES_BEYOND_THE_CACHES and is_quick


def needed_speed_up(offer: Offer, room: Room) -> float:
    return 1 + _MARGIN + _MARGIN_FOR_MEMORY * offer.memory.resident / room.in_use


def odds_after(outcome: Outcome, *, was_unlucky: bool = False, paid_off: bool = False) -> float:
    """What a verdict makes of the chance that the engine's next build will pay."""
    if outcome in ("kept", "remembered") or paid_off:
        return 1
    return 1 / 16 if was_unlucky else 1 / 2


def has_paid_off(offer: Offer, verdict: Verdict, seconds_run: float) -> bool:
    speed_up = verdict.speed_up or 1 / (1 - offer.share)
    return seconds_run * (speed_up - 1) >= (verdict.build_seconds or offer.seconds)


def is_worth_storing(history: History) -> bool:
    """Making its key takes a moment, which a program of a few quick calls must not lose."""
    return history.seconds > (0.03 if history.calls > _FEWEST_CALLS else 2)


def is_worth_storing_a_graph(reads: int, patience: float) -> bool:
    return reads >= patience * _READS_OF_A_STORED_GRAPH


def is_worth_a_look(so_far: Tally, patience: float) -> bool:
    """At the graph behind a session's run. An engine would gain little on the quickest runs."""
    is_hot = so_far.calls >= patience * _FEWEST_CALLS and so_far.seconds >= patience * 0.1
    return is_hot and so_far.seconds >= patience * 0.0005 * so_far.calls


def calls_expected(calls: int) -> int:
    return _TIMES_AS_LONG * calls


def wait_for_winner(verdicts: Sequence[Verdict], run_seconds: float) -> float:
    """For how much run time a stored winner is awaited without a default, which has its own set-up.

    `run_seconds` is what the calls took last time. Zero if the winner would not be built at once.
    """
    builds = [x.build_seconds or 0 for x in verdicts if x.outcome == "remembered" and x.speed_up]
    wait = _TIMES_AS_LONG * max(builds, default=0)
    return wait if run_seconds > wait else 0


def is_due_for_a_race(uses: int, age: float) -> bool:
    return uses >= _USES_OF_A_VERDICT or not 0 <= age < _LIFE_OF_A_VERDICT


def audit_cost(reference_seconds: float, set_up_seconds: float) -> float:
    """Until one has been timed: a call of each side, and whatever the reference must set up."""
    return 2 * reference_seconds + set_up_seconds


def run_time_between_audits(cost: float) -> float:
    return cost / _SHARE_FOR_AUDITS


def next_early_audit(calls: int) -> float:
    return next((each for each in _EARLY_AUDITS if each > calls), math.inf)


def early_audit_pays(calls: int, cost: float, reference_seconds: float) -> bool:
    return cost <= max(_QUICK_AUDIT, _SHARE_FOR_EARLY_AUDITS * calls * reference_seconds)


def doubt_after(doubt: float, is_slight: bool | None) -> float:
    """After an audit that was right (None), slightly wrong, or far off.

    Rounding can flip a ReLU or a close label in one call, so one slight mismatch proves nothing.
    """
    if is_slight is None:
        return max(doubt - 1 / _AUDITS_TO_CLEAR_A_DOUBT, 0)
    return doubt + 1 if is_slight else math.inf


def rest_after(declined: int) -> int:
    """A declined call is paid for twice, so after several in a row an engine sits out some."""
    return min(declined // 4 * declined, _LONGEST_REST)
