"""p-values against the uniform, given or drawn live."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

import ipywidgets as widgets
import traitlets

import kernel_core as kc
from kernel_core.validation import real_number, whole_number

from ..figures import markup
from ..figures.calls import call
from ..figures.qq import Series, as_columns, histogram_figure, qq_figure, rates_html, without_gaps
from .download import Download
from .panel import Panel, button, field, on_change, row, set_visible, stack
from .plot import Plot
from .worker import Job

_VIEWS = {"QQ-plot": "qq", "−log₁₀ scale": "log", "Histogram": "histogram"}
_READING = (
    "Where there is nothing to find, a valid test stays inside the grey band and rejects {:g}% of the time. "
    "More small p-values than that are false positives there, and power where there is something to find."
)


class QQPlot(Panel):
    """Compare p-values with the uniform: a QQ-plot with a simultaneous band, a histogram, and rejection rates.

    Parameters
    ----------
    pvalues : dict of arrays, array, DataFrame or StudyResult, optional
        The series to show.
    source, tests : optional
        As for `kernel_core.studies.run_study`. With them the widget runs a study of its own, and fills as it goes.
    rng : int
        That study's seed.
    alpha : float
        The level for the rejection rates.
    hide : list of str
        Controls to leave out: "view", "alpha", "draw".

    Attributes
    ----------
    pvalues : dict of str to ndarray
        Read it, set it or observe it.
    study : StudyResult or None
        The widget's own study, as far as it has come.

    Examples
    --------
    >>> import numpy as np, dnninf_widgets as dw
    >>> p = np.random.default_rng(0).random(500)
    >>> plot = dw.QQPlot({"valid": p, "too eager": p**2})
    >>> live = dw.QQPlot(source=lambda rng: rng.random(5), tests={"smallest": lambda p, rng: p.min()})
    >>> len(live.draw(100).wait().pvalues["smallest"])
    100
    """

    pvalues = traitlets.Any()

    def __init__(
        self,
        pvalues: Any = None,
        *,
        source: Callable[..., Any] | None = None,
        tests: Any = None,
        rng: int = 0,
        alpha: float = 0.05,
        hide: Iterable[str] = (),
    ) -> None:
        super().__init__()
        if (source is None) != (tests is None) or (source is None) == (pvalues is None):
            raise kc.InputError("Give QQPlot either p-values to show, or both source= and tests= to draw them live.")
        if real_number("alpha", alpha, above=0) >= 1:
            raise kc.InputError(f"alpha must be below 1; got {alpha:g}.")
        self.study: kc.studies.StudyResult | None = None
        self._source, self._tests, self._seed, self._wanted = source, tests, rng, 0
        self._setup, self._round, self._drawn_in = "", 0, 0
        self._drawing = threading.Lock()

        draws = [button(f"Draw {count:,}", partial(self.draw, count), primary=count == 100) for count in (1, 100, 1000)]
        self.controls = {
            "draw": row(*draws, button("Reset", self.reset)),
            "view": field(widgets.ToggleButtons(options=_VIEWS, description="View")),
            "alpha": field(
                widgets.Dropdown(options=sorted({0.01, 0.05, 0.1, alpha}), value=alpha, description="Level")
            ),
        }
        self._plot, self._rates, self._code = Plot(), widgets.HTML(), widgets.HTML()
        self._download = Download("p-values", self.to_frame, lambda: self.study or self.pvalues)
        self.children = [
            row(*self.controls.values(), self._status, kind="dn-controls"),
            row(self._plot, stack(self._rates, self._download), kind="dn-columns"),
            self._code,
        ]
        set_visible(self.controls["draw"], source is not None)
        self._hide(hide)
        on_change([self.controls["view"], self.controls["alpha"]], self._redraw)
        self.pvalues = {} if pvalues is None else pvalues

    def draw(self, count: int = 1) -> Self:
        """Add this many repeats to the widget's own study, in the background."""
        if self._source is None:
            raise kc.InputError("This QQPlot has no study to draw from. Give it source= and tests=.")
        done = self.study.n_repeats if self.study and self._drawn_in == self._round else 0
        self._wanted = (self._wanted if self.busy else done) + whole_number("count", count, 1)
        self._worker.submit(partial(self._run, self._round, self._source, self._tests, self._wanted), "Drawing")
        return self

    def reset(self) -> None:
        """Empty the plot. The next draws repeat the first ones, since the seed stays."""
        self._wanted, self._round = 0, self._round + 1
        self._worker.submit(lambda job: self._show_study(None))

    def follow(self, source: Callable[..., Any], tests: Any, *, setup: str = "") -> None:
        """Empty the plot, and draw from another study from now on. `setup` is Python that defines the two."""
        self._source, self._tests, self._setup = source, tests, setup
        set_visible(self.controls["draw"], True)
        self.reset()

    def show_progress(self, update: kc.Progress) -> None:
        """Pass this as ``progress`` to `run_study`, and the plot fills while that runs."""
        if update.partial is not None:
            self.pvalues = update.partial

    def to_frame(self) -> Any:
        """The p-values as a DataFrame, a column for each series. A row is one draw, with NaN where a test gave none."""
        import pandas as pd

        return pd.DataFrame({name: pd.Series(values) for name, values in self._columns.items()})

    @property
    def code(self) -> str:
        """Python that reproduces the view."""
        lines, shown = ["import dnninf_widgets as dw"], "pvalues"
        if self.study:
            arguments = ["source", "tests", str(self.study.n_repeats)]
            lines += ["import kernel_core as kc", "", *self._setup.splitlines()]
            lines.append(call("study = kc.studies.run_study", arguments, {"rng": self.study.seed}))
            shown = "study"
        return "\n".join([*lines, call("dw.QQPlot", [shown], {"alpha": self.controls["alpha"].value})])

    def _run(self, round_: int, source: Callable[..., Any], tests: Any, total: int, job: Job) -> None:
        if self._drawn_in != round_:  # there has been a reset, whose own job this one may have replaced
            self._drawn_in = round_
            self._show_study(None)
        options = {"rng": self._seed} if self.study is None else {"previous": self.study}
        try:
            study = kc.studies.run_study(source, tests, total, progress=job.progress(self._show_study), **options)
        except kc.Cancelled as cancelled:
            if cancelled.partial is not None:
                self._show_study(cancelled.partial)
            raise
        self._show_study(study)

    def _show_study(self, study: kc.studies.StudyResult | None) -> None:
        self.study = study
        self.pvalues = study or {}

    @traitlets.validate("pvalues")
    def _check(self, proposal: Any) -> Series:
        self._columns = as_columns(proposal.value)
        return without_gaps(self._columns)

    @traitlets.observe("pvalues")
    def _redraw(self, change: object = None) -> None:
        with self._drawing:
            series, view, alpha = self.pvalues, self.controls["view"].value, self.controls["alpha"].value
            self._plot.draw(histogram_figure(series) if view == "histogram" else qq_figure(series, view == "log"))
            empty = max(self.study.no_region.values(), default=0) if self.study else 0
            left_out = f"In up to {empty:,} of the draws the network marked nothing, so there was no test."
            self._rates.value = markup.join(
                [
                    rates_html(series, alpha) if series else markup.paragraph("No p-values yet. Press Draw."),
                    markup.paragraph(_READING.format(100 * alpha), "dn-muted"),
                    markup.paragraph(empty and left_out, "dn-muted"),
                ]
            )
            self._code.value = markup.code(self.code)
            self._download.enabled = bool(series)
