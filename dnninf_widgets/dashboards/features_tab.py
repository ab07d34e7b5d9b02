"""The second tab: which pixels or columns help to predict an outcome?"""

from __future__ import annotations

import io
import zipfile
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import ipywidgets as widgets
import numpy as np
import pandas as pd

import kernel_core as kc
from kernel_core.data.folders import ImageFolder

from ..widgets.panel import field, on_change, row, set_visible
from ..widgets.relevance_explorer import RelevanceExplorer
from ..widgets.upload import Upload
from ..widgets.worker import Job
from .tab import Tab

_SIDE = 64
_SPLITS = 3
_DIGIT_REGIONS = {"Loop": np.s_[7:16, 9:16], "Stem": np.s_[19:28, 13:20], "Foot": np.s_[21:28, 4:13]}
_PENGUIN_GROUPS = {
    "Bill": ["bill_length_mm", "bill_depth_mm"],
    "Flipper": ["flipper_length_mm"],
    "Sex": ["sex"],
    "Year": ["year"],
}
_LEADS = {
    "mnist": "Which part of a handwritten digit tells a 7 from a 9? Test these three regions, or paint your own.",
    "penguins": "Which measurements help to predict a penguin's weight, given all the others?",
    "own": "Give a table with a row for each case, or a zip with a folder of images for each class. "
    "Your file stays in memory, and goes when you close this page.",
}
_AFRESH = "You have tested these data before. The adjusted p-values start afresh, and do not count those tests."


@dataclass
class _Work:
    """What a visitor has done with one data set. It outlasts the explorers, which come and go."""

    regions: dict[Any, dict[str, Any]]  # by the column to predict
    tested: bool = False


def _read(content: bytes) -> pd.DataFrame | ImageFolder:
    """A zip is a folder of images, unless it is an Excel workbook."""
    if zipfile.is_zipfile(io.BytesIO(content)) and b"xl/workbook" not in content:
        return kc.read_image_folder(content, size=_SIDE, color="grey")
    return kc.read_table(content)


@cache
def _digits() -> ImageFolder:
    return kc.data.mnist_7_9()


class FeaturesTab(Tab):
    """`RelevanceExplorer` on MNIST, on the penguins, or on a visitor's own table or images."""

    def __init__(self) -> None:
        super().__init__({"Digits": "mnist", "Penguins": "penguins", "Your own": "own"})
        learners = {"Choose for me": "", **{name.capitalize(): name for name in kc.relevance.READY_MADE}}
        self.controls |= {
            "file": Upload("Choose a table, or a zip of class folders", hint="CSV, TSV, Excel, Parquet or zip"),
            "outcome": field(widgets.Dropdown(description="Column to predict")),
            "learner": field(widgets.Dropdown(options=learners, description="Learner")),
        }
        self._chooser = row(self.controls["file"], kind="dn-grow")
        inputs = row(self.controls["learner"], self._chooser, self.controls["outcome"])
        self.children = [self._intro, inputs, self._status, self._slot, self._credit]
        self._work = {source: _Work({}) for source in _LEADS}
        self._filling = False
        on_change([self.controls["file"]], lambda: self._work.update(own=_Work({})))
        on_change(self.controls.values(), self._choose)
        self._choose()

    def _choose(self) -> None:
        if self._filling:
            return
        source = self.controls["source"].value
        self._describe(_LEADS[source], kc.data.CREDITS.get(source, ""))
        set_visible(self._chooser, source == "own")
        if source != "own" or self.controls["file"].value is None:
            set_visible(self.controls["outcome"], False)
        self._load(partial(self._build, source, self._work[source]))

    def _build(self, source: str, work: _Work, job: Job) -> RelevanceExplorer | None:
        regions: dict[str, Any] = {}
        if source == "mnist":
            (X, y), regions, setup = _digits(), _DIGIT_REGIONS, "X, y = kc.data.mnist_7_9()"
        elif source == "penguins":
            X, y, setup = _split_off(kc.data.penguins(), "body_mass_g", "kc.data.penguins()", job)
            regions = _PENGUIN_GROUPS
        elif self.controls["file"].value is None or (own := self._own(job)) is None:
            return None
        else:
            X, y, setup = own
        if work.tested:
            job.note(_AFRESH)

        automatic = "neural network" if X.ndim > 2 else "linear" if len(X) < 1000 else "boosted trees"
        learner, outcome = self.controls["learner"].value or automatic, getattr(y, "name", None)
        regions = work.regions.get(outcome, regions)
        explorer = RelevanceExplorer(learner, X, y, regions=regions, n_splits=_SPLITS, setup=setup)
        explorer.selector.observe(lambda change: work.regions.update({outcome: dict(change.new)}), "regions")
        explorer.observe(lambda change: setattr(work, "tested", True), "result")
        return explorer

    def _own(self, job: Job) -> tuple[Any, Any, str] | None:
        name = self.controls["file"].value.name
        contents = self._contents(self.controls["file"], _read, job)
        set_visible(self.controls["outcome"], isinstance(contents, pd.DataFrame))
        if isinstance(contents, ImageFolder):
            if len(set(contents.labels)) < 2:
                raise kc.InputError(f"{name} has images of one class only. Put each class in a folder of its own.")
            job.note(f"Read {len(contents.labels):,} images, and made each grey and {_SIDE} by {_SIDE} pixels.")
            return (
                contents.images,
                contents.labels,
                f'X, y = kc.read_image_folder({name!r}, size={_SIDE}, color="grey")',
            )

        chooser = self.controls["outcome"]
        options = (("Choose…", None), *((str(column), (column,)) for column in contents.columns))
        if chooser.options != options:
            self._filling = True
            chooser.options, chooser.index = options, 0
            self._filling = False
        if chooser.value is None:
            job.note(f"Read {len(contents):,} rows of {contents.shape[1]:,} columns. Now choose the column to predict.")
            return None
        return _split_off(contents, chooser.value[0], f"kc.read_table({name!r})", job)


def _split_off(table: pd.DataFrame, outcome: Any, source: str, job: Job) -> tuple[pd.DataFrame, pd.Series, str]:
    """The other columns, the outcome, and the Python that makes them."""
    known = table.dropna(subset=[outcome])
    if len(known) < len(table):
        job.note(f"{len(table) - len(known):,} of {len(table):,} rows have no {outcome}, and are left out.")
    setup = f"X = {source}.dropna(subset=[{outcome!r}])\ny = X.pop({outcome!r})"
    return known.drop(columns=[outcome]), known[outcome], setup
