"""One rule for each operator.

Over a segment of a line through the input space, with t in [−1, 1], every unit is carried as a band,
``centre + slope·t ± radius``, in three planes of ``values``. The same rules serve three modes:

POINT
    Centres alone: an ordinary forward pass.
ENCLOSE
    The bands are certain to hold the true values over the whole segment.
WALK
    Every unit follows the linear piece that it is on at t = 0, and ``limits`` shrinks to the range of t over which no
    unit changes piece. This is one step of the homotopy.

A rule computes only the positions in ``runs``, which holds (start, stop) pairs.
"""

from typing import Any

from numba import uint64 as unsigned  # an unsigned index needs no check for being negative

from kernel_core.compiled import inner, scalar
from kernel_core.network import curves
from kernel_core.network.tile import BANDS, LANES, ROWS, add_scaled, multiply_tile

POINT, ENCLOSE, WALK = range(3)
Band = tuple[float, float, float]


@scalar
def larger(c1: float, s1: float, r1: float, c2: float, s2: float, r2: float) -> Band:
    """The band around the maximum of two bands.

    The maximum of the upper edges is convex, so its chord bounds it and sets the slope. Less that slope, the maximum
    of the lower edges is least where they cross. A unit that keeps its piece passes through untouched.
    """
    left = max(c1 + r1 - s1, c2 + r2 - s2)
    right = max(c1 + r1 + s1, c2 + r2 + s2)
    slope, top = 0.5 * (right - left), 0.5 * (right + left)
    turn = s1 - s2
    t = min(max(((c2 - r2) - (c1 - r1)) / (turn if turn != 0.0 else 1.0), -1.0), 1.0)
    bottom = max(c1 - r1 + (s1 - slope) * t, c2 - r2 + (s2 - slope) * t)
    # Where a margin is flat at zero, as after a ReLU, an error of one rounding would misjudge a whole stretch of line.
    rounding = 1e-15 * (abs(c1) + abs(s1) + r1 + abs(c2) + abs(s2) + r2)
    centre, radius = 0.5 * (top + bottom), 0.5 * abs(top - bottom) + rounding
    lead = abs(turn) + abs(r1 - r2)
    first, second = c1 - c2 >= lead, c2 - c1 >= lead
    return (
        c1 if first else c2 if second else centre,
        s1 if first else s2 if second else slope,
        r1 if first else r2 if second else radius,
    )


@scalar
def leader(c1: float, s1: float, c2: float, s2: float) -> Band:
    """The line that is larger just after t = 0."""
    return (c1, s1, 0.0) if c1 > c2 or (c1 == c2 and s1 >= s2) else (c2, s2, 0.0)


@scalar
def keep_ahead(c1: float, s1: float, c2: float, s2: float, limits: Any) -> None:
    """Shrink ``limits`` to where two lines keep their order. Slopes that differ only by rounding never cross."""
    if abs(s1 - s2) > 1e-12 * (abs(s1) + abs(s2)):
        crossing = (c2 - c1) / (s1 - s2)
        if crossing > 0.0:
            limits[1] = min(limits[1], crossing)
        else:
            limits[0] = max(limits[0], crossing)


@scalar
def bands(values: Any, start: int, count: int) -> Any:
    stop = start + count
    return values[0][start:stop], values[1][start:stop], values[2][start:stop]


@inner
def line(op: Any, values: Any, x: Any, b: Any, middle: float, half: float, start: int, count: int, mode: int) -> None:
    c, s, r = bands(values, op.start + start, count)
    for i in range(count):
        c[i] = x[i] + b[i] * middle
        if mode != POINT:
            s[i], r[i] = b[i] * half, 0.0


@scalar
def clear_padding(op: Any, values: Any) -> None:
    """Zero the position before the input's first, which is what a tap of −1 reads."""
    for plane in range(3):
        for i in range(op.a_start - op.a_channels, op.a_start):
            values[plane, unsigned(i)] = 0.0


@inner
def convolve(op: Any, taps: Any, numbers: Any, values: Any, runs: Any, members: Any, mode: int) -> None:
    clear_padding(op, values)
    group, width, channels, depth = ROWS if mode == POINT else BANDS, op.width, op.channels, op.depth
    run, position, stop = 0, runs[0, 0], runs[0, 1]
    while run < len(runs):
        for row in range(group):  # a last group that is short repeats its last member
            members[row] = position
            if position + 1 < stop:
                position += 1
            else:
                run += 1
                if run < len(runs):
                    position, stop = runs[run, 0], runs[run, 1]
        for block in range((channels + LANES - 1) // LANES):
            weights = numbers[op.weights + block * (width * depth + 1) * LANES :]
            source, target = op.a_start + int(numbers[unsigned(op.shift + block)]), op.start + block * LANES
            layer = values.shape[1], width, depth, source, op.a_channels, target, channels, channels - block * LANES
            multiply_tile(values, taps, members, weights, layer, mode != POINT)


@inner
def blend(op: Any, taps: Any, numbers: Any, values: Any, runs: Any, mode: int) -> None:
    clear_padding(op, values)
    width, channels, source, target, weights = op.width, op.channels, op.a_start, op.start, numbers[op.weights :]
    for plane in range(1 if mode == POINT else 3):
        data = values[plane]
        for run in range(len(runs)):
            for tap in range(width):
                for position in range(runs[run, 0], runs[run, 1]):
                    k = unsigned(position * width + tap)
                    weight = abs(weights[k]) if plane == 2 else weights[k]
                    add_scaled(
                        data, target + position * channels, source + taps[k] * channels, weight, channels, tap > 0
                    )


@inner
def pool(op: Any, taps: Any, values: Any, runs: Any, limits: Any, mode: int) -> None:
    width, channels, source, target = op.width, op.channels, op.a_start, op.start
    c, s, r = values[0], values[1], values[2]
    for run in range(len(runs)):
        for position in range(runs[run, 0], runs[run, 1]):
            reads, out, begun = taps[position * width : (position + 1) * width], target + position * channels, False
            for read in reads:
                if read < 0:
                    continue
                start = source + read * channels
                if not begun:
                    for plane in range(1 if mode == POINT else 3):
                        add_scaled(values[plane], out, start, 1.0, channels, False)
                    begun = True
                    continue
                for channel in range(channels):
                    i, j = unsigned(start + channel), unsigned(out + channel)
                    if mode == POINT:
                        c[j] = max(c[j], c[i])
                    elif mode == ENCLOSE:
                        c[j], s[j], r[j] = larger(c[i], s[i], r[i], c[j], s[j], r[j])
                    else:
                        c[j], s[j], r[j] = leader(c[i], s[i], c[j], s[j])
            if mode == WALK:  # only the winner is conditioned on, not the order of the rest
                for read in reads:
                    for channel in range(channels if read >= 0 else 0):
                        i, j = unsigned(source + read * channels + channel), unsigned(out + channel)
                        keep_ahead(c[j], s[j], c[i], s[i], limits)


@inner
def gather(op: Any, taps: Any, values: Any, start: int, count: int, mode: int) -> None:
    reads, source = taps[start : start + count], op.a_start
    for plane in range(1 if mode == POINT else 3):
        data = values[plane]
        out = data[op.start + start :]
        for i in range(count):
            out[i] = data[unsigned(source + reads[i])] if reads[i] >= 0 else 0.0


@inner
def concatenate(op: Any, values: Any, first: int, last: int, mode: int) -> None:
    channels, left, right = op.channels, op.a_channels, op.channels - op.a_channels
    out, a, b = op.start, op.a_start, op.b_start
    for plane in range(1 if mode == POINT else 3):
        data = values[plane]
        for position in range(first, last):
            add_scaled(data, out + position * channels, a + position * left, 1.0, left, False)
            add_scaled(data, out + position * channels + left, b + position * right, 1.0, right, False)


@inner
def affine(op: Any, numbers: Any, values: Any, first: int, last: int, mode: int) -> None:
    channels, stride = op.channels, op.depth  # the stride is 0 where all positions share their constants
    out, source, scales, shifts = op.start, op.a_start, numbers[op.weights :], numbers[op.shift :]
    centres, slopes, radii = values[0], values[1], values[2]
    for position in range(first, last):
        for channel in range(channels):
            k, at = unsigned(position * stride + channel), position * channels + channel
            i, j = unsigned(source + at), unsigned(out + at)
            centres[j] = scales[k] * centres[i] + shifts[k]
            if mode != POINT:
                slopes[j], radii[j] = scales[k] * slopes[i], abs(scales[k]) * radii[i]


@inner
def add(op: Any, values: Any, start: int, count: int, mode: int) -> None:
    for plane in range(1 if mode == POINT else 3):
        data = values[plane]
        out, a, b = data[op.start + start :], data[op.a_start + start :], data[op.b_start + start :]
        for i in range(count):
            out[i] = a[i] + b[i]


@inner
def maximum(op: Any, values: Any, start: int, count: int, limits: Any, mode: int) -> None:
    """max(a, option·b). With b = a this is ReLU, leaky ReLU or the absolute value."""
    c, s, r = bands(values, op.start + start, count)
    c1, s1, r1 = bands(values, op.a_start + start, count)
    c2, s2, r2 = bands(values, op.b_start + start, count)
    gain = op.option
    if mode == POINT:
        for i in range(count):
            c[i] = max(c1[i], gain * c2[i])
    elif mode == ENCLOSE:
        for i in range(count):
            c[i], s[i], r[i] = larger(c1[i], s1[i], r1[i], gain * c2[i], gain * s2[i], abs(gain) * r2[i])
    else:
        for i in range(count):
            c[i], s[i], r[i] = leader(c1[i], s1[i], gain * c2[i], gain * s2[i])
            keep_ahead(c1[i], s1[i], gain * c2[i], gain * s2[i], limits)


@inner
def product(op: Any, values: Any, start: int, count: int, mode: int) -> None:
    c, s, r = bands(values, op.start + start, count)
    c1, s1, r1 = bands(values, op.a_start + start, count)
    c2, s2, r2 = bands(values, op.b_start + start, count)
    for i in range(count):
        c[i] = c1[i] * c2[i]
        if mode != POINT:
            square = 0.5 * s1[i] * s2[i]  # t² is ½ ± ½
            cross = r1[i] * (abs(c2[i]) + abs(s2[i]) + r2[i]) + r2[i] * (abs(c1[i]) + abs(s1[i]))
            c[i], s[i], r[i] = c[i] + square, c1[i] * s2[i] + c2[i] * s1[i], abs(square) + cross
            if not r[i] < curves.HUGE:
                c[i], s[i], r[i] = 0.0, 0.0, curves.HUGE


@inner
def smooth(op: Any, values: Any, start: int, count: int, mode: int) -> None:
    c, s, r = bands(values, op.start + start, count)
    c1, s1, r1 = bands(values, op.a_start + start, count)
    curve = int(op.option)
    for i in range(count):
        if mode == POINT:
            c[i] = curves.value(curve, c1[i])
        else:
            c[i], s[i], r[i] = curves.enclose(curve, c1[i], s1[i], r1[i])
