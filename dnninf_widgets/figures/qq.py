"""p-values against the uniform: a QQ-plot, a histogram, and a table of rejection rates."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import kernel_core as kc

from . import markup
from .style import ALPHA, GREY, SERIES, Spec, area, axis, figure, line, plain

Series: TypeAlias = dict[str, NDArray[np.float64]]

_MOST_POINTS = 3000  # over all series; thinning keeps both tails whole
_MOST_DOTS, _TAIL_DOTS = 200, 30  # a browser draws a line far faster than its points; the smallest stay points
_DEEPEST = 20  # on the log scale, smaller p-values are drawn at this height


def as_columns(pvalues: Any) -> Series:
    """Named arrays of p-values from a study, a dict, a DataFrame or one array. NaN stands for no p-value."""
    pvalues = pvalues.aligned_pvalues if hasattr(pvalues, "aligned_pvalues") else getattr(pvalues, "pvalues", pvalues)
    named = pvalues if isinstance(pvalues, Mapping) or hasattr(pvalues, "columns") else {"p-values": pvalues}
    series = {}
    for name, values in named.items():
        try:
            series[str(name)] = array = np.array(values, dtype=float).ravel()
            kc.studies.rejection_rate(array[~np.isnan(array)])
        except (TypeError, ValueError) as error:
            raise kc.InputError(f"The series {str(name)!r} cannot be drawn: {error}") from None
    return series


def without_gaps(columns: Series) -> Series:
    """The series to draw."""
    return {name: values[~gaps] if (gaps := np.isnan(values)).any() else values for name, values in columns.items()}


def _colours(series: Series) -> list[str]:
    """Red is kept for the naive test, so that it has one colour in every figure."""
    others = itertools.cycle([colour for colour in SERIES if colour != SERIES[1] or "naive" not in series])
    return [SERIES[1] if name == "naive" else next(others) for name in series]


def qq_figure(series: Series, log: bool = False) -> Spec:
    """Sorted p-values against their expected positions, over a 95% simultaneous band."""

    def scaled(values: NDArray) -> NDArray:
        return -np.log10(np.maximum(values, 10.0**-_DEEPEST)) if log else values

    data = []
    sizes = [len(values) for values in series.values() if len(values)]
    # Series within a tenth of each other's size share a band: that of the smallest, which is the widest.
    banded: list[int] = []
    for size in sorted(sizes):
        if not banded or size > 1.1 * banded[-1]:
            banded.append(size)
    for size in banded:
        expected, low, high = kc.studies.uniform_band(size)
        name = "95% band" if len(banded) == 1 else f"95% band for {size:,}"
        outline = scaled(np.r_[expected, expected[::-1]]), scaled(np.r_[low, high[::-1]])
        data.append(area(*outline, GREY, 0.22, name, legendrank=2000))

    right = 1.04 * np.log10(max(sizes, default=9) + 1) if log else 1.0
    top = right
    data.append(line([0, right], [0, right], GREY, width=1))
    for (name, values), colour in zip(series.items(), _colours(series), strict=True):
        x, y = map(scaled, kc.studies.qq_points(values, max(min(1000, _MOST_POINTS // len(series)), 60)))
        top = max(top, y.max(initial=0))
        marker = {"color": colour, "size": 7 if len(values) < 60 else 5}
        shared: Spec = {"legendgroup": plain(name)}
        dots = len(x) if len(x) <= _MOST_DOTS else _TAIL_DOTS
        data.append(line(x[:dots], y[:dots], colour, plain(name), mode="markers", marker=marker, **shared))
        if dots < len(x):
            data.append(line(x[dots - 1 :], y[dots - 1 :], colour, width=3, **shared))

    scale = ", −log₁₀" if log else ""
    capped = f" (cut off at {_DEEPEST})" if top >= _DEEPEST else ""
    return figure(
        data,
        380,
        xaxis=axis(f"Expected if uniform{scale}", range=[-0.015 * right, 1.015 * right]),
        yaxis=axis(f"Observed p-value{scale}{capped}", range=[-0.02 * top, (1.08 if log else 1.02) * top]),
        showlegend=True,
        uirevision=f"qq {log}",
    )


def histogram_figure(series: Series) -> Spec:
    """The density of each series, which is flat at 1 for uniform p-values."""
    data = []
    for (name, values), colour in zip(series.items(), _colours(series), strict=True):
        edges, density = kc.studies.histogram(values)
        data.append(area(np.repeat(edges, 2), np.r_[0, np.repeat(density, 2), 0], colour, 0.15, plain(name), width=2))
    data.append(line([0, 1], [1, 1], GREY, "uniform", width=1.5, dash="dash"))
    axes = {"xaxis": axis("p-value", range=[0, 1]), "yaxis": axis("Density", rangemode="tozero")}
    return figure(data, 380, **axes, uirevision="histogram")


def rates_html(series: Series, alpha: float = ALPHA) -> str:
    """How often each series rejects, with a 95% interval."""
    rows = []
    for (name, values), colour in zip(series.items(), _colours(series), strict=True):
        rate = kc.studies.rejection_rate(values, alpha)
        shares = [f"{rate.rate:.1%}", f"{rate.low:.1%} to {rate.high:.1%}"] if rate.n else ["–", "–"]
        rows.append([markup.swatch(colour, name), f"{rate.n:,}", *shares])
    return markup.table(["Test", "Count", f"Rejected at {alpha:g}", "95% interval"], rows)
