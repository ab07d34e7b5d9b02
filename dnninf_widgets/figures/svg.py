"""A still picture of a figure, for saved notebooks, where no script runs.

plotly's own export needs a browser. This draws what our figures are made of: lines, filled outlines and markers on
two linear axes with fixed ranges.
"""

from __future__ import annotations

import base64
import math

import numpy as np
from numpy.typing import NDArray

from .style import GREY, INK, Spec

_WIDTH, _TOP, _BOTTOM, _RIGHT = 600, 34, 44, 16
_LETTER = 6.4  # pixels, on average
_DASHES = {"solid": "none", "dash": "6 4", "dot": "2 3"}


def _ticks(axis: Spec) -> list[tuple[float, str]]:
    if "tickvals" in axis:
        return list(zip(axis["tickvals"], axis["ticktext"], strict=True))
    low, high = sorted(axis["range"])
    power = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 7)
    values = np.arange(math.ceil(low / step), math.floor(high / step) + 1) * step
    return [(value, f"{value:.12g}") for value in values]


def _text(x: float, y: float, content: str, anchor: str = "middle", turn: int = 0) -> str:
    """`content` comes from a figure, where users' text is already escaped."""
    return f'<text transform="translate({x:.1f} {y:.1f}) rotate({turn})" text-anchor="{anchor}">{content}</text>'


def _trace(trace: Spec, x: NDArray, y: NDArray) -> str:
    colour, drawn = trace["line"]["color"], np.isfinite(x + y)
    if trace["mode"] == "markers":
        dots = "".join(f"M{a:.1f} {b:.1f}h0" for a, b in zip(x[drawn], y[drawn], strict=True))
        return f'<path d="{dots}" stroke="{colour}" stroke-width="{trace["marker"]["size"]}" stroke-linecap="round"/>'
    moves = np.where(np.r_[False, drawn[:-1]], "L", "M")[: len(x)]
    outline = "".join(f"{move}{a:.1f} {b:.1f}" for move, a, b in zip(moves[drawn], x[drawn], y[drawn], strict=True))
    stroke = f'stroke="{colour}" stroke-width="{trace["line"]["width"]}"'
    dashes = _DASHES[trace["line"]["dash"]]
    return f'<path d="{outline}" fill="{trace.get("fillcolor", "none")}" {stroke} stroke-dasharray="{dashes}"/>'


def svg_uri(spec: Spec) -> str:
    """The figure as an SVG to embed in a page. It has a white ground, so it reads in any theme."""
    layout = spec["layout"]
    across, up, height = layout["xaxis"], layout["yaxis"], layout["height"]
    left = 30 + _LETTER * min(max((len(text) for _, text in _ticks(up)), default=0), 26)
    right, bottom = _WIDTH - _RIGHT, height - _BOTTOM

    def place(values: object, axis: Spec, start: float, stop: float) -> NDArray:
        low, high = axis["range"]
        return start + (np.array(values, dtype=float) - low) / (high - low) * (stop - start)

    parts = [f'<path d="M{left} {_TOP}V{bottom}H{right}" fill="none" stroke="{GREY}"/>']
    parts += [_text(float(place(at, across, left, right)), bottom + 15, text) for at, text in _ticks(across)]
    parts += [_text(left - 6, float(place(at, up, bottom, _TOP)) + 4, text, "end") for at, text in _ticks(up)]
    parts.append(_text((left + right) / 2, height - 9, across["title"]["text"]))
    parts.append(_text(14, (_TOP + bottom) / 2, up["title"]["text"], turn=-90))
    cursor = 12.0
    for trace in spec["data"]:
        drawing = _trace(trace, place(trace["x"], across, left, right), place(trace["y"], up, bottom, _TOP))
        parts.append(f'<g clip-path="url(#inside)">{drawing}</g>')
        if trace["name"]:
            parts.append(f'<path d="M{cursor} 15h10" stroke="{trace["line"]["color"]}" stroke-width="10"/>')
            parts.append(_text(cursor + 14, 19, trace["name"], "start"))
            cursor += 26 + _LETTER * len(trace["name"])
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}" '
        f'font-family="Helvetica,Arial,sans-serif" font-size="12" fill="{INK}">'
        f'<clipPath id="inside"><path d="M{left} {_TOP}H{right}V{bottom}H{left}z"/></clipPath>'
        f'<rect width="100%" height="100%" rx="6" fill="#fff"/>{"".join(parts)}</svg>'
    )
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
