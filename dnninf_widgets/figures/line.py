"""The line through an image: where on it the selection stays the same, and the null density that follows."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .style import BLUE, GREEN, GREY, INK, ORANGE, RED, Spec, area, axis, figure, line, plain

if TYPE_CHECKING:
    from kernel_core import HomotopyPath, SelectiveResult

Window: TypeAlias = tuple[float, float]

_CELLS = 1200  # about the pixels across a plot: nothing finer is drawn
_TRACK, _BAR = 0.24, 0.075  # the spacing of the tracks under the density, and half the height of their bars
_MOST_SAMPLED = 40
_TOWARD_ENDS = np.geomspace(1e-7, 0.5, 20)


def _place(subject: SelectiveResult | HomotopyPath) -> float:
    return getattr(subject, "selection_statistic", subject.statistic)


def _null_mean(subject: SelectiveResult | HomotopyPath) -> float:
    """The true difference under which the p-value is taken."""
    delta = getattr(subject, "delta", 0.0)
    return delta if not delta or getattr(subject, "upper_tail", True) else -delta


def whole_window(subject: SelectiveResult | HomotopyPath) -> Window:
    """A range that holds the bulk of the null and the observed value."""
    mean = _null_mean(subject)
    marks = (mean - 4 * subject.stderr, mean + 4 * subject.stderr, subject.statistic, _place(subject))
    margin = 0.14 * (max(marks) - min(marks))
    return min(marks[0], min(marks[2:]) - margin), max(marks[1], max(marks[2:]) + margin)


def interval_window(result: SelectiveResult) -> Window:
    """A range around the truncation interval that holds the observed value."""
    place, reach = result.selection_statistic, 8 * result.stderr
    holding = [(low, high) for low, high in result.truncation if low <= place <= high]
    low, high = np.clip(holding[0] if holding else (-np.inf, np.inf), place - reach, place + reach).tolist()
    margin = max(0.6 * (high - low), 1e-11 * abs(place))
    return low - margin, high + margin


def _visible(intervals: NDArray, window: Window) -> NDArray:
    """Disjoint intervals cut to the window, with gaps too narrow to see closed."""
    kept = intervals[(intervals[:, 1] >= window[0]) & (intervals[:, 0] <= window[1])].clip(*window)
    if len(kept) < 2:
        return kept
    kept = kept[np.argsort(kept[:, 0])]
    ends = np.maximum.accumulate(kept[:, 1])
    apart = kept[1:, 0] - ends[:-1] > (window[1] - window[0]) / _CELLS
    return np.c_[kept[np.r_[True, apart], 0], ends[np.r_[apart, True]]]


def _bars(intervals: NDArray, window: Window, height: float, colour: str, opacity: float, name: str = "") -> Spec:
    """Intervals as bars. Their outline keeps the narrowest in sight."""
    low, high = _visible(intervals, window).T
    x = np.c_[low, high, high, low, low, np.full(len(low), np.nan)].ravel()
    y = np.tile(height + _BAR * np.array([-1, -1, 1, 1, -1, np.nan]), len(low))
    return area(x, y, colour, opacity, name, width=1.5 if opacity > 0.5 else 0)


def _ticks(breakpoints: NDArray, window: Window, height: float) -> Spec:
    """One tick for each breakpoint, or for each cell where they crowd."""
    edges = np.searchsorted(breakpoints, np.linspace(*window, _CELLS // 2))
    shown = breakpoints[edges[:-1][np.diff(edges) > 0]]
    return line(np.repeat(shown, 3), np.tile([height - _BAR, height + _BAR, np.nan], len(shown)), GREY, width=1)


def _grid(result: SelectiveResult, mean: float, window: Window) -> NDArray:
    """Where to evaluate the density: evenly, and densely toward the ends of intervals, where it is steepest."""
    points = [np.linspace(*window, 300), np.array([result.statistic])]
    if result.randomize:
        centre = mean + (result.selection_statistic - mean) / (1 + result.randomize**2)
        return np.unique(np.r_[points[0], points[1], centre + result.stderr * np.linspace(-5, 5, 60)].clip(*window))
    intervals = _visible(result.truncation, window)
    for low, high in intervals[np.argsort(np.abs(intervals - mean).min(axis=1))[:_MOST_SAMPLED]]:
        steps = (high - low) * np.r_[-1e-7, _TOWARD_ENDS]
        points += [low + steps, high - steps]
    return np.unique(np.concatenate(points).clip(*window))


def _densities(result: SelectiveResult, window: Window) -> list[Spec]:
    """The null before and after selection, each scaled to its own peak, with the tail that the p-value measures."""
    mean = _null_mean(result)
    z = np.unique(np.r_[np.linspace(*window, 100), (mean + result.stderr * np.linspace(-5, 5, 120)).clip(*window)])
    bell = np.exp(-0.5 * ((z - mean) / result.stderr) ** 2).round(4)
    traces = [line(z, bell, GREY, "Naive null", width=1.5, dash="dash")]
    if not len(result.truncation) and result.method != "fission":
        return traces

    peak = result.null_density(_grid(result, mean, whole_window(result)), mean).max()
    z = _grid(result, mean, window)
    height = result.null_density(z, mean)
    height = (height / (max(peak, height.max()) or 1)).round(4)
    tail = z >= result.statistic if result.upper_tail else z <= result.statistic

    def under(x: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
        return np.r_[x[:1], x, x[-1:]], np.pad(y, 1 if len(y) else 0)

    traces.append(area(*under(z, height), BLUE, 0.18, "Null given the selection", width=1.5))
    traces.append(area(*under(z[tail], height[tail]), RED, 0.75, "Tail"))
    return traces


def line_figure(result: SelectiveResult | None, path: HomotopyPath | None = None, window: Window | None = None) -> Spec:
    """The density of a result above tracks for its truncation set and, with a path, for the pieces on the line."""
    subject = result or path
    assert subject is not None
    window = window or whole_window(subject)
    data = _densities(result, window) if result else []

    labels = {-_TRACK: "Same selection"}
    same = np.concatenate([each.truncation for each in (result, path) if each is not None])
    if result is not None:
        open_parts = result.undecided
        if path is not None:  # the walk has decided all that it passed
            first, last = path.breakpoints[[0, -1]]
            open_parts = np.r_[open_parts.clip(None, first), open_parts.clip(last, None)]
        open_parts = _visible(open_parts[open_parts[:, 0] < open_parts[:, 1]], window)
        data.append(_bars(open_parts, window, -_TRACK, GREY, 0.25, "Not searched" if len(open_parts) else ""))
    data.append(_bars(same, window, -_TRACK, ORANGE, 0.85))
    if path is not None:
        labels |= {-2 * _TRACK: "Over-conditioned", -3 * _TRACK: "Linear pieces"}
        data.append(_bars(np.array([path.overconditioned]), window, -2 * _TRACK, GREEN, 0.85))
        data.append(_ticks(path.breakpoints, window, -3 * _TRACK))

    bottom, top = min(labels) - 0.6 * _TRACK, 1.08 if result else -0.3 * _TRACK
    if window[0] <= subject.statistic <= window[1]:
        randomized = subject.statistic != _place(subject)
        data.append(line([subject.statistic] * 2, [0 if randomized else bottom, top], INK, "Observed", width=1.5))
    if subject.statistic != _place(subject) and window[0] <= _place(subject) <= window[1]:
        data.append(line([_place(subject)] * 2, [bottom, 0], INK, "With added noise", width=1.5, dash="dot"))
    if result:
        labels[0.5] = "Density"

    compared = f"and {plain(result.compared_with, 60)}" if result else "and what it is compared with"
    across = {"range": list(window), "showgrid": False, "exponentformat": "none", "nticks": 7, "ticks": "outside"}
    up: Spec = {"range": [bottom, top], "tickvals": list(labels), "ticktext": list(labels.values()), "showgrid": False}
    return figure(
        data,
        270 if result else 170,
        xaxis=axis(f"Difference in mean between the region {compared}", **across, automargin=False),
        yaxis=axis(**up, showline=False, automargin=False, ticklabelstandoff=6),
        margin={"l": 112, "r": 14, "t": 34, "b": 48, "autoexpand": False},
    )
