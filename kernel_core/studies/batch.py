"""Test many images, and adjust for having done so."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import kernel_core as kc

from ..data.folders import ImageFolder, looks_like_image, open_folder
from ..data.images import decode_image
from ..errors import Cancelled, InputError, NoRegionError
from ..multiplicity import holm
from ..network.load import loaded
from ..progress import Progress, ProgressOption, reporting
from ..validation import root_seed
from .methods import check_options, options_for
from .spread import spread, stream

_FIELDS = ["statistic", "stderr", "naive_pvalue", "pvalue", "converged"]
_Item = tuple[Any, Any]
"""An image's name, and its array, its file's contents, or the error that stands in their place."""


def batch_test(
    network: Any,
    images: Any,
    *,
    components: bool = False,
    intervals: bool = False,
    n_jobs: int | None = None,
    rng: np.random.Generator | int | None = None,
    progress: ProgressOption = None,
    **options: Any,
) -> pd.DataFrame:
    """Test the region that ``network`` marks in each image, and return one table.

    Parameters
    ----------
    network : Network, or what `selective_test` takes
    images : array, list, dict, ImageFolder, or the path of a folder or a zip
        An array is a stack along its first axis; a dict names its images. A folder is read one image at a time.
    components : bool
        Give each blob a row, through `component_tests`.
    intervals : bool
        Add the corrected effect and its 95% interval, which take several times as long as the p-value.
    n_jobs : int, optional
        Worker processes, as in joblib.
    rng : int or Generator, optional
        For randomized tests. An image's noise depends on this and on its name alone. ``table.attrs["seed"]`` has it.
    progress : callable or bool, optional
        A `Cancelled` that it raises carries the rows so far in ``partial``.
    **options
        As for `selective_test` or `component_tests`. ``covariance="estimate"`` applies `estimate_noise` to each image.

    Returns
    -------
    DataFrame
        ``status`` is "tested", "no region" or "failed", and ``reason`` says why. ``holm_pvalue`` controls the chance
        of any false rejection in the table, and ``fdr_pvalue`` their expected share: by Benjamini and Hochberg for
        whole images, and by Benjamini and Yekutieli where tests share pixels, as blobs and a `Reference` do. Blobs
        that are conditioned on one by one get neither, since their number is then not fixed.

    Examples
    --------
    >>> from kernel_core.studies import Images
    >>> images = {"object": Images(8, signal=3.0)(0), "dark": np.full((8, 8), -9.0), "broken": np.full((8, 8), np.nan)}
    >>> batch_test(kc.data.example_network("paper"), images, sigma=1.0)["status"].tolist()
    ['tested', 'no region', 'failed']
    """
    if "at" in options:
        raise InputError("at picks one blob of one image. Leave it out, or call component_tests.")
    check_options(kc.component_tests if components else kc.selective_test, options)
    task = _Tester(loaded(network), bool(components), bool(intervals), options, root_seed(rng))
    rows: list[dict[str, Any]] = []
    done = 0
    with (
        _items(images) as (items, total),
        reporting(progress) as report,
        closing(spread(task, items, total, n_jobs)) as chunks,
    ):
        for outcomes in chunks:
            rows += [row for outcome in outcomes for row in outcome]
            done += len(outcomes)
            try:
                report(Progress(done, total, f"{done:,} of {total:,} images"))
            except Cancelled as cancelled:
                cancelled.partial = task.table(rows, untested=total - done)
                raise
    if not rows:
        raise InputError("There are no images to test. Give a stack, a list, a dict, or a folder that holds some.")
    if all(row["status"] == "failed" for row in rows):
        reason = Counter(row["reason"] for row in rows).most_common(1)[0][0]
        raise InputError(f"Every image failed. {reason}")
    return task.table(rows)


@contextmanager
def _items(images: Any) -> Iterator[tuple[Iterator[_Item], int]]:
    if isinstance(images, str | os.PathLike | bytes) or hasattr(images, "read"):
        with open_folder(images) as files:
            yield ((name, _or_error(files[name])) for name in files), len(files)
        return
    if isinstance(images, ImageFolder):
        if images.resized:
            raise InputError(
                "These images were resized, which correlates their noise and would make the p-values invalid. "
                "Read them without size=, and pass network.preprocessed(resize=True)."
            )
        skipped = {name: InputError(reason) for name, reason in images.skipped.items() if looks_like_image(name)}
        images = dict(zip(images.names, images.images, strict=True)) | skipped
    if not hasattr(images, "__len__"):
        raise InputError(f"images must be a stack, a list, a dict or a folder; got {type(images).__name__}.")
    yield (iter(images.items()) if isinstance(images, Mapping) else enumerate(images)), len(images)


def _or_error(read: Any) -> bytes | InputError:
    try:
        return read()
    except InputError as error:
        return error


@dataclass(frozen=True)
class _Tester:
    network: Any
    components: bool
    intervals: bool
    options: dict[str, Any]
    seed: int

    def __call__(self, item: _Item) -> list[dict[str, Any]]:
        name, content = item
        image = None
        try:
            if isinstance(content, InputError):
                raise content
            if isinstance(content, str | os.PathLike):
                name, content = os.fspath(content) if isinstance(name, int) else name, kc.read_image(content)
            image = decode_image(content, repr(name)) if isinstance(content, bytes) else content
            return [{"image": name, "status": "tested", "reason": "", **row} for row in self._test(name, image)]
        except InputError as error:
            if image is None and isinstance(content, bytes) and not looks_like_image(str(name)):
                return []  # a README or a list of labels
            status = "no region" if isinstance(error, NoRegionError) else "failed"
            return [{"image": name, "status": status, "reason": str(error)}]

    def _test(self, name: Any, image: np.ndarray) -> list[dict[str, Any]]:
        rng = stream(self.seed, *str(name).encode(errors="backslashreplace"))
        options: dict[str, Any] = options_for(image, self.options) | {"rng": rng, "progress": False}
        if not self.components:
            result = kc.selective_test(self.network, image, **options)
            return [self._row(result) | {"family": result.pvalue}]
        blobs = kc.component_tests(self.network, image, **options)
        family = blobs.family_pvalues
        return [
            {
                "blob": number,
                "centre": tuple(np.mean(np.unravel_index(blob.pixels, blob.shape), axis=1).round(1).tolist()),
                "family": np.nan if family is None else family[number],
                **self._row(blob),
            }
            for number, blob in enumerate(blobs)
        ]

    def _row(self, result: kc.SelectiveResult) -> dict[str, Any]:
        row = {"area": len(result.pixels), "reason": result.advice} | {name: getattr(result, name) for name in _FIELDS}
        return row | result.to_row() if self.intervals else row

    def table(self, rows: list[dict[str, Any]], untested: int = 0) -> pd.DataFrame:
        """Images that were not reached count in the adjustments, so that stopping early gains nothing."""
        from scipy.stats import false_discovery_control

        blob, effect = ["blob", "centre"] * self.components, ["effect", "ci_low", "ci_high"] * self.intervals
        table = pd.DataFrame(rows, columns=["image", *blob, "status", "area", *effect, *_FIELDS, "family", "reason"])
        table = table.astype({"area": "Int64", "converged": "boolean", **dict.fromkeys(blob[:1], "Int64")})
        tested = (table["status"] == "tested").to_numpy()
        family = np.append(table.pop("family").to_numpy(float)[tested], np.ones(untested))
        if not (self.components and (untested or np.isnan(family).any())):
            shared = self.components or isinstance(self.options.get("contrast"), kc.Reference)
            fdr = false_discovery_control(family, method="by" if shared else "bh")
            for column, adjusted in (("fdr_pvalue", fdr), ("holm_pvalue", holm(family))):
                values = np.full(len(table), np.nan)
                values[tested] = np.atleast_1d(adjusted)[: tested.sum()]
                table.insert(table.columns.get_loc("pvalue") + 1, column, values)
        table.attrs["seed"] = self.seed
        return table
