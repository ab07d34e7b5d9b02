"""From any result to its figure, and to the HTML that stands for it in a notebook."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike, NDArray

import kernel_core as kc
from kernel_core.validation import one_of

from . import markup, qq, relevance, selective
from .line import line_figure
from .pictures import data_uri, overlay, picture_figure
from .style import ORANGE, SKY, Spec, number
from .svg import svg_uri

if TYPE_CHECKING:
    import plotly.graph_objects as go

_KINDS = {
    "SelectiveResult": ("line", "image"),
    "HomotopyPath": ("line",),
    "ComponentResults": ("image",),
    "RelevanceResult": ("image", "forest"),
}
_QQ_KINDS = ("qq", "log", "histogram")


def plot(result: Any, kind: str | None = None, *, image: ArrayLike | None = None) -> go.Figure:
    """Draw a result. This computes no test.

    Parameters
    ----------
    result : result of `kernel_core`, or p-values as `QQPlot` takes them
    kind : str, optional
        The first of each row is the default.

        ====================  ==========================================================
        `SelectiveResult`     "line", "image"
        `HomotopyPath`        "line"
        `ComponentResults`    "image"
        `RelevanceResult`     "image" for regions of images, "forest" for any features
        study, or p-values    "qq", "log", "histogram"
        ====================  ==========================================================
    image : array_like, optional
        What to show under the regions of a relevance test, which keeps none of its data.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> import dnninf_widgets as dw
    >>> figure = dw.plot({"naive": [0.001, 0.02, 0.004], "selective": [0.3, 0.8, 0.5]}, "log")
    >>> [trace.name for trace in figure.data if trace.name]
    ['95% band', 'naive', 'selective']
    """
    import plotly.graph_objects as go

    return go.Figure(_spec(result, kind, image)).update_layout(template="plotly_white")


def _spec(result: Any, kind: str | None = None, image: ArrayLike | None = None) -> Spec:
    name = type(result).__name__
    kinds = _KINDS.get(name, _QQ_KINDS)
    if name == "RelevanceResult" and not relevance.is_pictorial(result):
        kinds = ("forest",)
    kind = kinds[0] if kind is None else kind
    one_of("kind", kind, kinds)
    if kind in _QQ_KINDS:
        series = qq.without_gaps(qq.as_columns(result))
        return qq.histogram_figure(series) if kind == "histogram" else qq.qq_figure(series, kind == "log")
    if kind == "line":
        return line_figure(None, result) if name == "HomotopyPath" else line_figure(result)
    if kind == "forest":
        return relevance.forest_figure(result)
    if name == "RelevanceResult":
        return relevance.regions_figure(result, _backdrop(result, image))
    return picture_figure(*_marked(result))


def _backdrop(result: kc.RelevanceResult, image: ArrayLike | None) -> NDArray:
    shape = result.hypotheses[0].mask.shape[:2]
    if image is not None and np.shape(image)[:2] != shape:
        raise kc.InputError(f"image has shape {np.shape(image)}, but the regions have {shape}. Pass one image.")
    return np.zeros(shape) if image is None else np.asarray(image)


def _marked(result: kc.SelectiveResult | kc.ComponentResults) -> tuple[NDArray, list[tuple[NDArray, str]]]:
    if isinstance(result, kc.SelectiveResult):
        return selective.flat_layers(result.image, (result.mask, ORANGE))
    found, unclear = selective.blob_masks(result)
    return selective.flat_layers(result[0].image if len(result) else 0.0 * found, (found, ORANGE), (unclear, SKY))


def _still(image: NDArray, layers: list[tuple[NDArray, str]]) -> Markup:
    return markup.image(data_uri(overlay(image, layers, side=270)), "The image with its regions")


def result_html(result: Any) -> str:
    """A table and pictures that need no script, so that they survive in a saved notebook.

    It does not extend a search, which an interval might: showing a result must be quick.
    """
    name = type(result).__name__
    parts: list[object]
    cells: list[object]
    if name == "SelectiveResult":
        header = ["Selective p-value", "Naive p-value (not valid)", "Difference", "Standard error", "Pixels", "Test"]
        cells = [selective.selective_pvalue(result), markup.pvalue(result.naive_pvalue)]
        cells += [number(result.statistic), number(result.stderr), f"{len(result.pixels):,}", result.method]
        parts = [markup.table(header, [cells]), markup.paragraph(markup.quoting_pvalue(result.summary()))]
        parts += [markup.paragraph(result.advice), _still(*_marked(result))]
    elif name == "ComponentResults":
        return selective.blobs_html(result) + _still(*_marked(result))
    elif name == "HomotopyPath":
        cells = [f"{result.n_encountered:,}", f"{result.n_truncation:,}", "yes" if result.complete else "no"]
        parts = [markup.table(["Linear pieces", "Truncation intervals", "Whole line walked"], [cells])]
    elif name == "RelevanceResult":
        parts = [relevance.relevance_html(result)]
        if relevance.is_pictorial(result):
            parts.append(_still(_backdrop(result, None), relevance.region_layers(result)))
    else:
        parts = [qq.rates_html(result.pvalues), markup.paragraph(result.summary())]
    spec = _spec(result, "forest" if name == "RelevanceResult" else None)
    return markup.join([*parts, markup.image(svg_uri(spec), "A plot of the result")])
