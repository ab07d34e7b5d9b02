"""Relevance tests: regions coloured by p-value, a forest plot, and a table."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from . import markup
from .pictures import picture_figure
from .style import ALPHA, GREY, ORANGE, RED, SKY, Spec, axis, figure, line, plain

if TYPE_CHECKING:
    from kernel_core import RelevanceResult

_GRADES = {RED: "Adjusted p ≤ 0.001", ORANGE: f"≤ {ALPHA}", SKY: "Larger"}
_KEY = {"orientation": "h", "x": 1, "xanchor": "right", "y": 1.02, "yanchor": "bottom", "font": {"size": 11}}
_MOST_LABELS = 16
_MOST_NAMED = 4


def _grade(pvalue: float) -> str:
    return RED if pvalue <= 0.001 else ORANGE if pvalue <= ALPHA else SKY


def _key() -> list[Spec]:
    square = {"size": 10, "symbol": "square"}
    return [
        line([None], [None], colour, name, mode="markers", marker={"color": colour, **square})
        for colour, name in _GRADES.items()
    ]


def is_pictorial(result: RelevanceResult) -> bool:
    """Whether the features are pixels of 2-D images."""
    return any(hypothesis.mask.ndim in (2, 3) for hypothesis in result.hypotheses)


def region_layers(result: RelevanceResult) -> list[tuple[NDArray[np.bool_], str]]:
    """Each region with the colour of its adjusted p-value, the strongest evidence last, and so on top."""
    ordered = sorted(result.hypotheses, key=lambda hypothesis: -hypothesis.holm_pvalue)
    return [(np.atleast_3d(each.mask).max(axis=2), _grade(each.holm_pvalue)) for each in ordered]


def regions_figure(result: RelevanceResult, image: NDArray) -> Spec:
    """The regions over an image, coloured by their adjusted p-values."""
    spec = picture_figure(image, region_layers(result), _key())
    labels = []
    for hypothesis in result.hypotheses if len(result.hypotheses) <= _MOST_LABELS else ():
        rows, columns = np.nonzero(hypothesis.mask)[:2]
        place = {"x": columns.mean(), "y": rows.mean(), "showarrow": False}
        look = {"font": {"color": "#fff", "size": 11}, "bgcolor": "rgba(0,0,0,0.55)"}
        if len(result.hypotheses) <= _MOST_LABELS // 2 or hypothesis.holm_pvalue <= ALPHA:
            labels.append({"text": plain(hypothesis.name, 18), **place, **look})
    spec["layout"] |= {"annotations": labels, "showlegend": True, "legend": _KEY, "height": 300}
    return spec


def forest_figure(result: RelevanceResult) -> Spec:
    """How much each group lowers the loss, with 95% intervals, coloured by its adjusted p-value."""
    count = len(result.hypotheses)
    rows = np.arange(count)
    gains = -np.array([each.risk_difference for each in result.hypotheses])
    ends = -np.array([each.confidence_interval() for each in result.hypotheses]).reshape(count, 2)
    grades = np.array([_grade(each.holm_pvalue) for each in result.hypotheses], dtype=str)
    data = [line([0, 0], [-1, count], GREY, width=1), *_key()]
    for colour in _GRADES:
        chosen = grades == colour
        broken = np.c_[ends[chosen], np.full(chosen.sum(), np.nan)].ravel()
        data.append(line(broken, np.repeat(rows[chosen], 3), colour, width=2.5))
        data.append(line(gains[chosen], rows[chosen], colour, mode="markers", marker={"color": colour, "size": 9}))
    low, high = ends.min(initial=0), ends.max(initial=0)
    margin = 0.06 * (high - low) or 1
    names: Spec = {"tickvals": rows, "ticktext": [plain(each.name, 24) for each in result.hypotheses]}
    return figure(
        data,
        140 + max(count, 2) * (30 if count <= 12 else 18),
        xaxis=axis(f"Fall in this learner's {plain(result.loss)} loss", range=[low - margin, high + margin]),
        yaxis=axis(**names, range=[count - 0.4, -0.6], showgrid=False, showline=False, ticklabelstandoff=6),
        legend=_KEY,
    )


def _splits(pvalues: tuple[float, ...], total: int) -> Markup:
    """A dot for each split that has arrived, and a ring for each to come."""
    dot = Markup('<span style="color:{}" title="p = {:.2g}">●</span>')
    waiting = Markup('<span style="color:{}">{}</span>').format(GREY, "○" * (total - len(pvalues)))
    return markup.join(dot.format(_grade(pvalue), pvalue) for pvalue in pvalues) + waiting


def relevance_html(result: RelevanceResult) -> Markup:
    """A row for each hypothesis, finished or not, and what may be concluded."""
    rows: list[list[object]] = [
        [each.name, _splits(each.split_pvalues, result.n_splits), *map(markup.pvalue, (each.pvalue, each.holm_pvalue))]
        for each in result.hypotheses
    ]
    rows += [[name, _splits(pvalues, result.n_splits), "…", "…"] for name, pvalues in result.running.items()]
    table = markup.table(["Features", "Splits", "p-value", f"Adjusted for {result.n_tried} tried"], rows)
    table += markup.join(markup.paragraph(note, "dn-note") for note in result.notes)
    if result.running or not result.hypotheses:
        return table

    found = [f"“{each.name}”" for each in result.hypotheses if each.holm_pvalue <= ALPHA]
    sentences = []
    if found:
        names = f"{', '.join(found[:-1])} and {found[-1]}" if len(found) <= _MOST_NAMED else f"{len(found)} groups"
        subject = found[0] if len(found) == 1 else f"each of {names}"
        sentences.append(f"There is evidence that {subject} helps to predict the outcome beyond all other features.")
    if len(found) < len(result.hypotheses):
        others = "the others" if found else "any of these"
        sentences.append(f"There is not enough evidence for {others}, which does not show that they are irrelevant.")
    return table + markup.paragraph(" ".join(sentences))
