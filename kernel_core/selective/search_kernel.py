"""The compiled loops along the line: the certified search, and the walk from piece to piece.

The program's output is one margin for each pixel, which is in the mask where its margin is positive. Places on the line
are offsets from the observed image, in standard errors.
"""

from typing import Any, NamedTuple

import numpy as np

from kernel_core.compiled import inner, kernel, scalar
from kernel_core.network.interpreter import Machine, plan, run
from kernel_core.network.rules import ENCLOSE, POINT, WALK, bands
from kernel_core.selective.normal import HIGH, INSIDE, LOW, STATE, log_add, log_mass

MASS = 3
"""A further column of segments during a search."""
FAR, NEAR, CLOSING = 1.0, 2.0, 3.0
"""Undecided states: probably outside; left over by an enclosure; and left over by one that is converging."""
SPARE_ROWS = 8
RESOLUTION = 1e-12
"""A segment narrower than this, relative to its offset, is decided by its midpoint."""
NUDGE = 1e-10
"""How far past a breakpoint the walk looks, so that rounding cannot hold it there."""
_OVERHEAD = 20_000
_CHASE_STEPS = 48


class Task(NamedTuple):
    """The outputs that must keep their signs along a line, and one thread's notes on each of them."""

    image: Any
    direction: Any
    watched: Any  # the outputs
    observed: Any  # their margins at offset 0
    closest: Any  # indices of a few with the least margins, if they are far cheaper than all
    safe: Any  # for each, a range of offsets over which it is proved to agree
    chosen: Any  # scratch: indices into watched
    wanted: Any  # scratch: the same as outputs
    step: Any  # the length of step that last suited a chase


@scalar
def _margins(machine: Machine) -> Any:
    op = machine.ops[len(machine.ops) - 1]
    return bands(machine.values, op.start, op.positions)


@scalar
def _positive(value: float, slope: float, or_zero: bool) -> tuple[float, float]:
    """The part of [−1, 1] where value + slope·t > 0; it is empty if its ends are not in order."""
    if slope > 0.0:
        return max(-value / slope, -1.0), 1.0
    if slope < 0.0:
        return -1.0, min(-value / slope, 1.0)
    return (-1.0, 1.0) if value > 0.0 or (or_zero and value == 0.0) else (1.0, -1.0)


@scalar
def _offset(t: float, low: float, high: float) -> float:
    return low if t <= -1.0 else high if t >= 1.0 else min(max(0.5 * (low + high) + 0.5 * (high - low) * t, low), high)


@inner
def _push(segments: Any, count: int, z: float, low: float, high: float, state: float) -> int:
    if not high > low:
        return count
    if state == INSIDE:
        for index in range(count):
            row = segments[index]
            if row[STATE] == INSIDE and row[LOW] <= high and low <= row[HIGH] and (row[LOW] >= 0.0) == (low >= 0.0):
                row[LOW], row[HIGH] = min(row[LOW], low), max(row[HIGH], high)
                row[MASS] = log_mass(z, row[LOW], row[HIGH])
                return count
    row = segments[count]
    row[LOW], row[HIGH], row[STATE], row[MASS] = low, high, state, log_mass(z, low, high)
    return count + 1


@inner
def _next_segment(segments: Any, count: int, known: Any, log_tolerance: float) -> int:
    """The undecided segment that most widens the bounds, or −1 once both sides of the observed value are settled."""
    best, best_share = -1, -np.inf
    for side in range(2):
        inside, undecided, heaviest, adjacent = known[side], -np.inf, -1, -1
        for index in range(count):
            row = segments[index]
            if int(row[LOW] >= 0.0) != side:
                continue
            if row[STATE] == INSIDE:
                inside = log_add(inside, row[MASS])
            else:
                undecided = log_add(undecided, row[MASS])
                if heaviest < 0 or row[MASS] > segments[heaviest, MASS]:
                    heaviest = index
                if row[LOW] == 0.0 or row[HIGH] == 0.0:
                    adjacent = index
        if heaviest >= 0 and undecided - inside >= max(log_tolerance, best_share):
            best, best_share = heaviest, undecided - inside
        elif best < 0:  # however light it is, the observed value's own surroundings are decided
            best = adjacent
    return best


@inner
def _witnesses(machine: Machine, task: Task, active: int) -> tuple[int, int]:
    """After a pass at one point: the output that is most wrong there, and one that turns wrong early on the way."""
    centres = _margins(machine)[0]
    worst, depth = -1, 0.0
    for j in task.chosen[:active]:
        margin = centres[task.watched[j]]
        if (margin > 0.0) != (task.observed[j] > 0.0) and abs(margin) >= depth:
            worst, depth = j, abs(margin)
    earliest, lead = worst, np.inf
    if worst >= 0:
        for j in task.chosen[:active]:
            margin = centres[task.watched[j]]
            wrong = (margin > 0.0) != (task.observed[j] > 0.0)
            if wrong and abs(margin) > 0.2 * depth and abs(task.observed[j] / margin) < lead:
                earliest, lead = j, abs(task.observed[j] / margin)
    return worst, earliest


@inner
def _chase(machine: Machine, task: Task, witnesses: Any, start: float, end: float, steps: int) -> tuple[float, int]:
    """Go from ``start`` towards ``end`` for as long as some witness is proved wrong. Returns the place and passes."""
    centres, slopes, radii = _margins(machine)
    for passes in range(1, steps + 1):
        length = min(task.step[0], abs(end - start))
        stop = end if length == abs(end - start) else start + np.sign(end - start) * length
        run(machine, task.image, task.direction, 0.5 * (start + stop), 0.5 * (stop - start), ENCLOSE)
        reach, room, sharp, blur = -1.0, 0.0, False, 0.0
        for j in witnesses:
            i, on = task.watched[j], task.observed[j] > 0.0
            wrongness, slope = (-centres[i], -slopes[i]) if on else (centres[i], slopes[i])
            first, last = _positive(wrongness - radii[i], slope, on)
            blur = max(blur, radii[i])
            if first == -1.0 and last > -1.0:
                if last > reach:
                    reach, sharp = last, radii[i] < 0.2 * abs(slope)
                room = max(room, (wrongness + slope) / radii[i] if radii[i] > 0.0 else np.inf)
        if reach == 1.0:
            if stop == end:
                return end, passes
            # A radius grows at least with the square of the step, and faster the deeper the network.
            start, task.step[0] = stop, length * min(max((0.4 * room) ** 0.3, 0.7), 6.0)
            continue
        if reach > -1.0:
            start += 0.5 * (stop - start) * (reach + 1.0)
        if sharp or blur == 0.0 or length < 1e3 * RESOLUTION * (1.0 + abs(start)):
            return start, passes
        task.step[0] = length * (0.7 if reach > -1.0 else 0.35)
    return start, steps


@inner
def _enclose(machine: Machine, task: Task, active: int, low: float, high: float) -> tuple[float, float, float, float]:
    """One banded pass: the part of the segment where all may agree, around the part where all must."""
    run(machine, task.image, task.direction, 0.5 * (low + high), 0.5 * (high - low), ENCLOSE)
    centres, slopes, radii = _margins(machine)
    may_low, must_low, must_high, may_high = -1.0, -1.0, 1.0, 1.0
    for j in task.chosen[:active]:
        i, off = task.watched[j], not task.observed[j] > 0.0
        rightness, slope, radius = (-centres[i] if off else centres[i]), (-slopes[i] if off else slopes[i]), radii[i]
        if not abs(rightness) + abs(slope) + radius < np.inf:  # an overflow proves nothing
            must_low, must_high = 1.0, -1.0
            continue
        first, last = -1.0, 1.0
        if rightness - radius <= abs(slope):
            first, last = _positive(rightness + radius, slope, off)
            may_low, may_high = max(may_low, first), min(may_high, last)
            first, last = _positive(rightness - radius, slope, off)
            must_low, must_high = max(must_low, first), min(must_high, last)
        if last > first:
            first, last, safe = _offset(first, low, high), _offset(last, low, high), task.safe[j]
            if safe[0] <= last and first <= safe[1]:
                first, last = min(first, safe[0]), max(last, safe[1])
            safe[0], safe[1] = first, last
    if not must_high > must_low:
        must_low = must_high = may_high
    return (
        _offset(may_low, low, high),
        _offset(must_low, low, high),
        _offset(must_high, low, high),
        _offset(may_high, low, high),
    )


@kernel
def advance(
    machine: Machine, task: Task, segments: Any, count: int, z: float, known: Any, log_tolerance: float, budget: int
) -> tuple[int, bool]:
    """Decide segments, heaviest first, until the rest is within tolerance, the budget is spent, or the array is full.

    ``known`` is the log mass on each side that is proved inside elsewhere. What is proved outside is dropped.
    Returns the number of segments, and whether the tolerance was met.
    """
    for row in segments[:count]:
        row[MASS] = log_mass(z, row[LOW], row[HIGH])
    while True:
        index = _next_segment(segments, count, known, log_tolerance)
        if index < 0 or budget <= 0 or count + SPARE_ROWS > len(segments):
            return count, index < 0
        low, high, state = segments[index, LOW], segments[index, HIGH], segments[index, STATE]
        count -= 1
        for column in range(segments.shape[1]):
            segments[index, column] = segments[count, column]
        if high - low == np.inf:  # break a finite piece off an endless tail
            cut = low + max(low, 10.0) if high == np.inf else high - max(-high, 10.0)
            count = _push(segments, _push(segments, count, z, low, cut, FAR), z, cut, high, FAR)
            continue

        middle = 0.5 * (low + high)
        tiny = high - low < RESOLUTION * (0.01 + abs(middle))
        # Next to the observed value, a few outputs with the least margins stand in for all until they agree.
        hasty = state == FAR and len(task.closest) > 0 and (low == 0.0 or high == 0.0) and not tiny
        active = 0
        for k in range(len(task.closest) if hasty else len(task.watched)):
            j = task.closest[k] if hasty else k
            if not (task.safe[j, 0] <= low and high <= task.safe[j, 1]):
                task.chosen[active], task.wanted[active] = j, task.watched[j]
                active += 1
        if active == 0:
            count = _push(segments, count, z, low, high, NEAR if hasty else INSIDE)
            continue
        cost = plan(machine, task.wanted[:active]) + _OVERHEAD
        budget -= (0 if hasty else 10 * len(task.watched)) + 500 * count

        if state != CLOSING or tiny:
            run(machine, task.image, task.direction, middle, 0.0, POINT)
            budget -= cost // 2
            worst, earliest = _witnesses(machine, task, active)
            if worst < 0 and (tiny or hasty):
                count = _push(segments, count, z, low, high, INSIDE if tiny else CLOSING)
            if worst >= 0 and not tiny:  # one wrong pixel is enough to exclude, and needs only its own receptive field
                for end in (low, high):
                    witness = earliest if abs(end) < abs(middle) else worst
                    witnesses = task.chosen[len(task.watched) :]
                    witnesses[0] = witness
                    each = plan(machine, task.watched[witness : witness + 1]) + _OVERHEAD
                    if 2 * each > cost:  # the others come almost free
                        witnesses, each = task.chosen[:active], plan(machine, task.wanted[:active]) + _OVERHEAD
                    steps = min(max(_CHASE_STEPS, cost // each), max(budget // each, 3))
                    reached, passes = _chase(machine, task, witnesses, middle, end, steps)
                    budget -= passes * each
                    count = _push(segments, count, z, min(reached, end), max(reached, end), FAR)
                    if reached == middle and passes < steps:  # a witness with no margin says nothing about steps
                        task.step[0] = high - low
            if worst >= 0 or tiny or hasty:
                continue

        may_low, must_low, must_high, may_high = _enclose(machine, task, active, low, high)
        budget -= cost
        count = _push(segments, count, z, must_low, must_high, INSIDE)
        for first, last in ((may_low, must_low), (must_high, may_high)):
            share = (last - first) / (high - low)
            cut = 0.5 * (first + last) if share > 0.6 else last
            count = _push(segments, count, z, first, cut, CLOSING if share < 0.2 else NEAR)
            count = _push(segments, count, z, cut, last, NEAR)


@kernel
def walk(
    machine: Machine, task: Task, tiles: Any, mask: Any, span: Any, tile: int, at: float, events: Any, budget: int
) -> tuple[int, float, int, int]:
    """Walk over ``span``, one linear piece a pass, for each tile of outputs in turn, resuming ``tile`` from ``at``.

    Tile k is ``task.watched[tiles[k] : tiles[k + 1]]``, and ``mask`` is kept up to date with those outputs' signs. Each
    row of ``events`` gets an offset, and either −1 for a breakpoint, or an output and +1 if it turned wrong there, −1
    if right again. Returns where to resume, the number of events, and the work done.
    """
    centres, slopes, _ = _margins(machine)
    end, sign, count, work = span[1], np.sign(span[1] - span[0]), 0, 0
    while tile < len(tiles) - 1:
        first, last = tiles[tile], tiles[tile + 1]
        cost = plan(machine, task.watched[first:last]) + _OVERHEAD
        while at != end:
            if work >= budget or count + last - first >= len(events):
                return tile, at, count, work
            nudge = NUDGE * (1.0 + abs(at))
            run(machine, task.image, task.direction, at + sign * nudge, sign, WALK)
            length, work = machine.limits[1], work + cost
            for j in range(first, last):
                i = task.watched[j]
                if (centres[i] > 0.0) != mask[j]:
                    mask[j] = not mask[j]
                    events[count, 0], events[count, 1] = at, i
                    events[count, 2] = -1.0 if mask[j] == (task.observed[j] > 0.0) else 1.0
                    count += 1
                if centres[i] * slopes[i] < 0.0:
                    length = min(length, -centres[i] / slopes[i])
            at = end if nudge + length >= abs(end - at) else at + sign * (nudge + length)
            if at != end:
                events[count, 0], events[count, 1], events[count, 2] = at, -1.0, 0.0
                count += 1
        tile, at = tile + 1, span[0]
    return tile, at, count, work
