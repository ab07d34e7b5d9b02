"""Choose features, test them, and choose more, honestly."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Self

import ipywidgets as widgets
import numpy as np
import pandas as pd
import traitlets

import kernel_core as kc

from ..figures import markup
from ..figures.calls import call, regions_source
from ..figures.relevance import forest_figure, regions_figure, relevance_html
from .column_picker import ColumnPicker
from .download import Download
from .panel import Panel, button, row, stack, styled
from .plot import Plot
from .region_selector import RegionSelector
from .worker import Job

_WAITING = "The learner is fitted with and without each choice, several times over. The results appear here."
_PREVIEW_ROWS, _PREVIEW_COLUMNS = 20, 30


class RelevanceExplorer(Panel):
    """Paint regions or pick columns, and test whether they help a learner to predict the outcome.

    The widget shows only rows that are set aside to look at, which are never tested on. The adjusted p-values count
    every region that was ever run, changed and deleted ones too. A new region reuses the fits already made.

    Parameters
    ----------
    learner : estimator, Keras model, function or str
        As for `kernel_core.relevance_test`, or the name of one of `kernel_core.relevance.READY_MADE`.
    X : array or DataFrame
        A table, or images of shape (N, H, W) or (N, H, W, C).
    y : array_like
    regions : dict, optional
        Regions or groups of columns to start with.
    explore : float
        The share of rows set aside to look at.
    rng : int
        Fixed by default, so that running the cell again sets the same rows aside.
    hide : list of str
        Controls to leave out: "selector", "run".
    setup : str
        Python that defines ``learner``, ``X`` and ``y``, for the top of `code`.
    **options
        Passed to `kernel_core.relevance.RelevanceSession`: ``method``, ``n_splits``, ``groups``, ``n_jobs`` and so on.

    Attributes
    ----------
    selector : RegionSelector or ColumnPicker
    session : RelevanceSession
    result : RelevanceResult or None
        The tests so far. Observe it.

    Examples
    --------
    >>> import numpy as np, dnninf_widgets as dw
    >>> X = np.random.default_rng(0).normal(size=(300, 3))
    >>> explorer = dw.RelevanceExplorer("linear", X[:, :2], X[:, 0] + X[:, 2], regions={"first": [0]})
    >>> bool(explorer.run().wait().result.pvalues["first"] < 0.05)
    True
    """

    result = traitlets.Any(allow_none=True)

    def __init__(
        self,
        learner: Any,
        X: Any,
        y: Any,
        *,
        regions: Mapping[str, Any] | None = None,
        explore: float = 0.2,
        rng: Any = 0,
        hide: Iterable[str] = (),
        setup: str = "",
        **options: Any,
    ) -> None:
        super().__init__()
        self._setup = setup.splitlines()
        if isinstance(learner, str):
            self._setup.append(f"learner = kc.relevance.ready_made_learner({learner!r}, X, y)")
            learner = kc.relevance.ready_made_learner(learner, X, y)
        self._options = {"explore": explore, **options}
        self.session = kc.relevance.RelevanceSession(learner, X, y, rng=rng, **self._options)
        self._submitted: dict[str, np.ndarray] = {}
        self._drawing = threading.Lock()
        self._drawn: kc.RelevanceResult | None = None

        seen, outcomes = self.session.exploration
        self._columns = list(getattr(seen, "columns", ()))
        self._backdrop: np.ndarray | None = None
        self.selector: RegionSelector | ColumnPicker
        if seen.ndim == 2:
            self.selector = ColumnPicker(seen, regions=regions)
        elif seen.ndim <= 4:
            images = seen.reshape(*seen.shape[:3], -1) if len(seen) else np.zeros((1, *seen.shape[1:3], 1))
            self.selector = RegionSelector(images, outcomes if len(seen) else None, regions=regions)
            self._backdrop = images.mean(axis=0)
        else:
            raise kc.InputError(f"X has shape {seen.shape}. Volumes cannot be painted: pass masks to relevance_test.")

        honesty = (
            f"You see only the {len(seen):,} of {len(X):,} rows set aside for choosing. No test uses them as evidence. "
            "Everything you run counts in the adjusted p-values, even after you change or delete it."
        )
        preview = _preview(seen, outcomes) if seen.ndim == 2 and len(seen) else ""
        self.controls = {"selector": self.selector, "run": button("Run the test", self.run, primary=True)}
        self._plot, self._table, self._code = Plot(), widgets.HTML(), widgets.HTML()
        self._download = Download("relevance", lambda: self.result.to_frame(), self._everything)
        choosing = styled(
            stack(self.selector, widgets.HTML(markup.paragraph(honesty, "dn-muted") + preview)), "dn-wide"
        )
        testing = stack(row(self.controls["run"], self._status), self._table, self._plot, self._download)
        self.children = [row(choosing, testing, kind="dn-columns"), self._code]
        self._hide(hide)
        self.selector.observe(self._redraw, "regions")
        self._redraw()

    @property
    def regions(self) -> dict[str, np.ndarray]:
        """The selector's regions, to read or to set."""
        return self.selector.regions

    @regions.setter
    def regions(self, regions: Mapping[str, Any]) -> None:
        self.selector.regions = regions

    def run(self) -> Self:
        """Test the regions in the background. After a cancellation this goes on from where it stopped."""
        self._worker.submit(partial(self._run, dict(self.regions)), "Starting")
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result and the regions to one file, once any run has ended. `kernel_core.load` returns a dict."""
        self._worker.wait()
        kc.save(self._everything(), path)

    @property
    def code(self) -> str:
        """Python that reproduces the view."""
        result = self.session.result
        lines = ["import numpy as np", "import kernel_core as kc", "", *self._setup]
        # A region that has not been run would change the others' adjusted p-values.
        tested = {name: self.regions[name] for name in result.masks if name in self.regions}
        lines.append(regions_source(tested or self.regions, self._columns, "relevance.dnninf"))
        options = self._options | {"rng": result.seed}
        lines.append(call("session = kc.relevance.RelevanceSession", ["learner", "X", "y"], options))
        lines.append("result = session.test(regions)")
        if dropped := result.n_tried - len(result.hypotheses):
            lines.append(f"# The widget's adjusted p-values also count {dropped} more, dropped or not finished.")
        return "\n".join(lines)

    def _everything(self) -> dict[str, Any]:
        return {"result": self.result, "regions": dict(self.regions)}

    def _run(self, regions: dict[str, np.ndarray], job: Job) -> None:
        if not regions:
            raise kc.InputError(f"Choose some {'columns' if self._backdrop is None else 'pixels'} above first.")
        self._submitted |= regions
        try:
            self.session.test(regions, job.progress(self._redraw))
        finally:
            self._redraw()

    def _redraw(self, change: object = None) -> None:
        """A p-value never stays on show beside a region that it no longer belongs to."""
        with self._drawing:
            for name, mask in list(self._submitted.items()):
                if not np.array_equal(self.regions.get(name, ()), mask):
                    self.session.remove(name)
            result = self.session.result
            started = bool(result.hypotheses or result.running)
            self._table.value = relevance_html(result) if started else markup.paragraph(_WAITING, "dn-muted")
            if not result.hypotheses:
                self._plot.draw(None)
            else:
                self._plot.draw(
                    forest_figure(result) if self._backdrop is None else regions_figure(result, self._backdrop)
                )
            self._code.value = markup.code(self.code) if self.regions else ""
            self._download.enabled = bool(result.hypotheses)
            self._drawn = result if started else None
        while self.result is not self._drawn:  # outside the lock, since an observer may wait for the worker
            self.result = self._drawn


def _preview(rows: Any, outcomes: np.ndarray) -> str:
    table = pd.DataFrame(rows).iloc[:_PREVIEW_ROWS, :_PREVIEW_COLUMNS]
    cells = [
        [f"{value:.5g}" if isinstance(value, float) else str(value)[:40] for value in (outcome, *values)]
        for outcome, values in zip(outcomes[:_PREVIEW_ROWS].tolist(), table.itertuples(index=False), strict=True)
    ]
    return markup.details("Look at some of those rows", markup.table(["Outcome", *map(str, table.columns)], cells))
