"""Selective tests in words and tables."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from . import markup
from .pictures import fullest_slice, plane
from .style import ALPHA, ORANGE, SKY, number, pvalue_text

if TYPE_CHECKING:
    from kernel_core import ComponentResults, SelectiveResult


def selective_pvalue(result: SelectiveResult) -> Markup:
    """The p-value, shown as a bound while the search is unfinished."""
    return markup.pvalue(result.pvalue, "" if result.converged or result.pvalue < 1e-300 else "≤ ")


def _effect_text(row: Mapping[str, Any]) -> str:
    """The corrected difference and its interval, from a result's `to_row`."""
    interval = f"95% interval {number(row['ci_low'])} to {number(row['ci_high'])}"
    corrected = "" if math.isnan(row["effect"]) else f"{number(row['effect'])}, "
    return f"The difference is {number(row['statistic'])} as seen. Corrected for selection: {corrected}{interval}."


def _stand_out(blobs: ComponentResults) -> NDArray[np.bool_]:
    return (blobs.pvalues if blobs.adjusted_pvalues is None else blobs.adjusted_pvalues) <= ALPHA


def _adjusted_text(result: SelectiveResult, blobs: ComponentResults | None) -> str:
    """A blob's colour follows its adjusted p-value, which may not bear out its own."""
    if blobs is None or blobs.adjusted_pvalues is None or result.pvalue > ALPHA:
        return ""
    index = blobs.labels[first_pixel(result)] - 1
    verdict = "it still stands out" if _stand_out(blobs)[index] else "the test cannot tell"
    adjusted = pvalue_text(blobs.adjusted_pvalues[index])
    return f"Allowing also for the number of blobs, {blobs.n_blobs:,}, {verdict} (adjusted p: {adjusted})."


def verdict_html(result: SelectiveResult, row: Mapping[str, Any] | None, blobs: ComponentResults | None) -> Markup:
    """The two p-values side by side, what may be concluded, alone and among the blobs, and the effect if known."""
    remark: object = "Allows for the network's choice"
    if not result.converged:
        remark = markup.quoting_pvalue(f"So far: at least {pvalue_text(result.pvalue_bounds[0])}")
    cards = [
        markup.card("Selective p-value", selective_pvalue(result), remark, "dn-valid"),
        markup.card("Naive p-value", markup.pvalue(result.naive_pvalue), "Ignores it, so is not valid", "dn-invalid"),
    ]
    return markup.join(
        [
            Markup('<div class="dn-cards">{}</div>').format(markup.join(cards)),
            markup.paragraph(markup.quoting_pvalue(result.summary())),
            markup.paragraph(_adjusted_text(result, blobs)),
            markup.paragraph(row and _effect_text(row), "dn-muted"),
        ]
    )


def first_pixel(result: SelectiveResult) -> tuple[int, ...]:
    """The coordinates of a pixel of the region, which name a blob."""
    return tuple(map(int, np.unravel_index(result.pixels[0], result.shape)))


def blobs_html(blobs: ComponentResults, chosen: SelectiveResult | None = None) -> Markup:
    """A row for each blob, largest first. With a chosen blob, each row has a button to choose another."""
    adjusted, found = blobs.adjusted_pvalues, _stand_out(blobs)
    rows = []
    for index in sorted(range(len(blobs)), key=lambda index: -len(blobs[index].pixels))[: markup.MOST_ROWS]:
        blob = blobs[index]
        name: object = f"Blob {index}"
        if chosen is not None:
            pressed = str(blob.pixels[0] == chosen.pixels[0]).lower()
            button = Markup('<button type="button" class="dn-button" aria-pressed="{}" data-at="{}">{}</button>')
            name = button.format(pressed, list(first_pixel(blob)), name)
        cells = [name, f"{len(blob.pixels):,}", number(blob.statistic)]
        cells += [markup.pvalue(blob.naive_pvalue), selective_pvalue(blob)]
        if adjusted is not None:
            cells.append(markup.pvalue(adjusted[index]))
        cells.append(markup.swatch(ORANGE, "Stands out") if found[index] else markup.swatch(SKY, "Cannot tell"))
        rows.append(cells)
    header = ["", "Pixels", "Difference", "Naive p", "Selective p"]
    header += [] if adjusted is None else [f"Adjusted for {blobs.n_blobs}"]
    return markup.table([*header, "Verdict"], rows, len(blobs)) + markup.paragraph(blobs.summary())


def blob_masks(blobs: ComponentResults) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The pixels of the blobs that stand out, and of those about which the test cannot tell."""
    found = np.r_[False, _stand_out(blobs)][blobs.labels]
    return found, (blobs.labels > 0) & ~found


def flat_layers(image: NDArray, *layers: tuple[NDArray, str]) -> tuple[NDArray, list[tuple[NDArray, str]]]:
    """An image and its masks as a flat picture shows them: of a volume, the slice with most of the first mask."""
    n_axes, index = layers[0][0].ndim, fullest_slice(layers[0][0])
    return plane(image, n_axes, index), [(plane(mask, n_axes, index), colour) for mask, colour in layers]
