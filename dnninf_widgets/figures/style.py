"""Colours, number formats and the frame that every figure shares.

A figure is built as the plain dictionary that plotly.js takes. That costs a fraction of a millisecond, where plotly's
validating classes cost tens, so widgets draw these directly and `plot` wraps them for users.
"""

from __future__ import annotations

import html
import math
from typing import Any, TypeAlias

Spec: TypeAlias = dict[str, Any]

# After Okabe and Ito: told apart under each kind of colour blindness, and legible on white and on black.
ORANGE, BLUE, GREEN, PINK, RED, SKY = "#e69f00", "#2b8fd6", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"
GREY = "#8a919c"
SERIES = (BLUE, RED, GREEN, PINK, ORANGE, SKY, "#b5a800", "#8f7be0")
INK = "#2b2f36"
"""The foreground colour. Widgets swap it for the theme's."""

ALPHA = 0.05


def translucent(colour: str, opacity: float) -> str:
    """A ``#rrggbb`` colour with an opacity."""
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def plain(text: object, width: int = 40) -> str:
    """A user's text, shortened, in a form that plotly shows as it is: no tags, no TeX and no template fields."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(text)[: width + 1])
    if len(text) > width:
        text = text[: width - 1] + "…"
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%{", "&#37;{")


def number(value: float, digits: int = 3) -> str:
    """A number for people, with a true minus sign."""
    if math.isnan(value):
        return "–"
    text = f"{value:,.0f}" if 10**digits <= abs(value) < 1e7 else f"{value:.{digits}g}"
    return text.replace("inf", "∞").replace("-", "−", text.startswith("-"))


def pvalue_text(pvalue: float) -> str:
    """A p-value that is never rounded to zero, nor across the 0.05 level.

    Examples
    --------
    >>> pvalue_text(0.3172), pvalue_text(0.05004), pvalue_text(0.0)
    ('0.317', '0.05004', '< 1e-300')
    """
    if math.isnan(pvalue):
        return "–"
    if pvalue >= 1e-3:
        texts = (f"{pvalue:.{digits}f}" for digits in range(3, 18))
        return next((text for text in texts if (float(text) <= ALPHA) == (pvalue <= ALPHA)), repr(pvalue))
    return f"{pvalue:.1e}" if pvalue >= 1e-300 else "< 1e-300"


def axis(title: str = "", **options: Any) -> Spec:
    """An axis with a title."""
    return {
        "title": {"text": title, "standoff": 6, "font": {"size": 12}},
        "zeroline": False,
        "automargin": True,
        **options,
    }


def figure(data: list[Spec], height: int, **layout: Any) -> Spec:
    """A figure with the shared margins, and its legend above it."""
    frame = {
        "height": height,
        "margin": {"l": 10, "r": 14, "t": 10, "b": 10},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        "hovermode": "closest",
    }
    return {"data": data, "layout": frame | layout}


def line(x: Any, y: Any, colour: str, name: str = "", *, width: float = 2, dash: str = "solid", **options: Any) -> Spec:
    """A line, in the legend if it has a name. NaN breaks it."""
    stroke = {"color": colour, "width": width, "dash": dash}
    shared = {"type": "scatter", "mode": "lines", "hoverinfo": "skip", "showlegend": bool(name)}
    return shared | {"x": x, "y": y, "name": name, "line": stroke} | options


def area(x: Any, y: Any, colour: str, opacity: float, name: str = "", *, width: float = 0, **options: Any) -> Spec:
    """Filled outlines, separated by NaN."""
    return line(x, y, colour, name, width=width, fill="toself", fillcolor=translucent(colour, opacity), **options)
