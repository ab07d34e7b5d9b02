"""Explore a selective test: the region, the line, the truncated density and the p-value."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

import ipywidgets as widgets
import numpy as np
import traitlets
from numpy.typing import ArrayLike

import kernel_core as kc
from kernel_core.network.load import loaded
from kernel_core.selective.contrasts import Contrast
from kernel_core.selective.inference import BACKGROUND, THRESHOLD
from kernel_core.selective.regions import Region
from kernel_core.studies.methods import check_options
from kernel_core.validation import has_channels, image_array, real_number, root_seed

from ..figures import markup
from ..figures.calls import Source, call
from ..figures.line import whole_window
from ..figures.selective import blobs_html, first_pixel, verdict_html
from ..figures.style import number
from .download import Download
from .line_view import LineView
from .panel import Panel, on_change, row, set_class, set_visible, stack
from .settings_bar import SettingsBar
from .worker import Job, current_job

_PATH_SECONDS = 1.0
_PATH_ARGUMENTS = ("sigma", "covariance", "region", "contrast", "include", "pieces")
_ABOUT = {
    "exact": "The exact test misses most faint objects. For a real image choose Randomized, which finds far more. "
    "The cost: a rougher region, and a seed to keep fixed.",
    "randomized": "Randomized suits real images: noise is added before the network looks, and the test finds far more. "
    "The cost: a rougher region, and a seed, kept fixed here.",
}
_TRIED = (
    "You have tried {} settings on this image. Keeping the best of them is itself a selection, "
    "so report the one that you meant to use."
)


def _covering(blobs: kc.ComponentResults, at: tuple[int, ...] | None) -> kc.SelectiveResult | None:
    """The blob that covers a pixel."""
    shape = blobs.mask.shape
    if at is None or len(at) != len(shape) or not all(0 <= index < side for index, side in zip(at, shape, strict=True)):
        return None
    return blobs[blobs.labels[at] - 1] if blobs.labels[at] else None


class HomotopyExplorer(Panel):
    """Test the region that a network marks, and move along the line to see why the p-value is what it is.

    Parameters
    ----------
    network : Network, what `load_network` takes, or a function
        A plain function allows only the randomized test.
    image : array_like
    sigma, covariance
        As for `kernel_core.selective_test`. With neither, the noise is estimated from the image.
    region, contrast, alternative, delta, randomize
        As there. They set where the controls start.
    rng : int
        The randomized test's seed. It is fixed, so that running again cannot draw a luckier one.
    blobs : bool or tuple of int
        Start with a test for each blob, rather than one for the whole region. A pixel's coordinates choose its blob.
    hide : list of str
        Controls to leave out: "test", "scope", "threshold", "noise", "sigma", "alternative", "contrast", "delta".
    setup : str
        Python that defines ``network`` and ``image``, for the top of `code`.
    **options
        Passed to the test: ``include``, ``pieces``, ``rtol``, ``time_budget``, ``conditioning``, and for blobs
        ``min_area``.

    Attributes
    ----------
    result : SelectiveResult or None
        The test on show: of the whole region, or of the chosen blob. Observe it.
    blobs : ComponentResults or None
        The tests of all blobs, once they are in.
    path : HomotopyPath or None
        The pieces of the whole region's line, as far as one second of walking reached.
    position : float
        Where the cursor is on the line. Read it, set it or observe it.

    Examples
    --------
    >>> import numpy as np, dnninf_widgets as dw, kernel_core as kc
    >>> noise = np.random.default_rng(0).standard_normal((16, 16))
    >>> explorer = dw.HomotopyExplorer(kc.data.example_network("paper"), noise, sigma=1.0)
    >>> explorer.controls["threshold"].value = 0.6
    >>> explorer.wait().result.region
    'Threshold(threshold=0.6, channel=None, smooth=0.0)'
    """

    _PHRASES: ClassVar[dict[str, str]] = {
        "randomize=0.5, wh": "the randomized test, wh",
        "component_tests;": "a test of each blob;",
        "covariance=estimate_noise(image)": "setting Noise to “Estimated”",
    }
    result = traitlets.Any(allow_none=True)
    position = traitlets.Float()

    def __init__(
        self,
        network: Any,
        image: ArrayLike,
        *,
        sigma: ArrayLike | None = None,
        covariance: Any = None,
        region: Region = THRESHOLD,
        contrast: Contrast = BACKGROUND,
        alternative: str = "two-sided",
        delta: float = 0.0,
        randomize: float | None = None,
        rng: Any = 0,
        blobs: bool | tuple[int, ...] = False,
        hide: Iterable[str] = (),
        setup: str = "",
        **options: Any,
    ) -> None:
        super().__init__()
        self._blob_options = {name: options.pop(name) for name in ("min_area",) if name in options}
        check_options(kc.selective_test, options)
        self._network, self._image, self._options, self._setup = loaded(network), image_array(image), options, setup
        if randomize is None and not isinstance(self._network, kc.Network):
            randomize = 0.5
        self._bar = SettingsBar(
            sigma=sigma,
            covariance=covariance,
            region=region,
            contrast=contrast,
            alternative=alternative,
            delta=real_number("delta", delta, least=0),
            randomize=randomize,
            seed=root_seed(rng),
            blobs=bool(blobs),
        )
        self.controls = self._bar.controls
        self.blobs: kc.ComponentResults | None = None
        self.path: kc.HomotopyPath | None = None
        self._noise: kc.NoiseEstimate | None = None
        self._at = None if isinstance(blobs, bool) else tuple(blobs)
        self._shown: dict[str, Any] = {}
        self._tried: set[tuple[Any, ...]] = set()

        hide = [hide] if isinstance(hide, str) else list(hide)
        self._view = LineView(self.select if blobs or "scope" not in hide else None)
        self._frame = stack(self._view)
        self._about, self._remarks, self._code = widgets.HTML(), widgets.HTML(), widgets.HTML()
        self._download = Download("selective", self._table, self._everything, self._worker)
        controls = list(self.controls.values())
        self.children = [
            row(*controls[:3], row(*controls[3:5]), row(*controls[5:]), self._status, kind="dn-controls"),
            self._about,
            self._frame,
            self._remarks,
            self._download,
            self._code,
        ]
        self._hide(hide)
        set_class(self.children[0], "dn-controls", not set(self.controls) <= set(hide))
        set_visible(self._about, "test" not in hide)
        traitlets.link((self._view, "position"), (self, "position"))
        on_change(self.controls.values(), self._start)
        self._start(insist=self._at is not None)

    def select(self, at: Iterable[int]) -> None:
        """Show the test of the blob that covers this pixel, as a click on it does. If none does, `wait` raises.

        Where a later change of settings leaves no blob there, the largest takes its place.
        """
        self._at = tuple(at)
        self.controls["scope"].value = "blobs"
        self._start(insist=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result, or that of every blob, to a file that `kernel_core.load` opens."""
        kc.save(self.wait()._everything(), path)

    @property
    def code(self) -> str:
        """Python that reproduces the test on show."""
        values = self._shown or self._bar.values()
        arguments = self._bar.arguments(values) | self._options
        if values["noise"] == "estimate":
            included = ", include=include" if "include" in arguments else ""
            arguments = {"covariance": Source(f"kc.estimate_noise(image{included})"), **arguments}
        lines = ["import kernel_core as kc", "", *self._setup.splitlines()]
        if values["scope"] == "whole":
            return "\n".join([*lines, call("result = kc.selective_test", ["network", "image"], arguments)])
        lines.append(call("blobs = kc.component_tests", ["network", "image"], arguments | self._blob_options))
        if self.result is not None:
            lines.append(f"result = blobs[blobs.labels[{', '.join(map(str, first_pixel(self.result)))}] - 1]")
        return "\n".join(lines)

    def _everything(self) -> Any:
        if self.result is None:
            raise kc.InputError("There is no result to save.")
        return self.result if self.blobs is None else self.blobs

    def _table(self) -> Any:
        return self._everything().to_frame(progress=current_job().progress())

    def _start(self, insist: bool = False) -> None:
        values = self._bar.values()
        self._about.value = markup.paragraph(_ABOUT[values["test"]], "dn-muted")
        self._mark_stale()
        self._worker.submit(partial(self._run, values, self._at, insist), "Testing")

    def _mark_stale(self) -> None:
        self._download.enabled = False
        set_class(self._frame, "dn-stale", True)

    def _run(self, values: dict[str, Any], at: tuple[int, ...] | None, insist: bool, job: Job) -> None:
        self._mark_stale()  # again: the job before may have shown one more result since this one was asked for
        fresh = False

        def show(result: kc.SelectiveResult, marked: Any = None, blobs: Any = None, row: Any = None) -> None:
            nonlocal fresh
            job.check()
            if values != self._shown:
                self.path, self._view.below = None, ""
            advice = markup.paragraph(self._status.reworded(result.advice), "dn-note")
            self._view.aside = verdict_html(result, row, blobs) + advice
            self._view.show(result, result.mask if marked is None else marked)
            self._shown, self.blobs, self.result, fresh = values, blobs, result, True
            self._tried.add(tuple(value for name, value in values.items() if name != "scope"))
            set_class(self._frame, "dn-stale", job.replaced)
            self._annotate()

        try:
            arguments = self._bar.arguments(values) | self._options
            if values["noise"] == "estimate":
                self._noise = self._noise or kc.estimate_noise(self._image, include=arguments.get("include"))
                arguments["covariance"] = self._noise
            with job.quiet():  # a result's advice stands beside its p-value
                if values["scope"] == "whole":
                    self._test_whole(arguments, show, job)
                else:
                    self._test_blobs(arguments, self.blobs if values == self._shown else None, at, show, job)
            if insist and self.blobs is not None and not _covering(self.blobs, at):
                raise kc.NoRegionError(f"No blob that was tested covers the pixel at {at}. The largest is on show.")
        except Exception as error:
            # A p-value never stays on show under settings that it does not belong to.
            if not fresh and not (isinstance(error, kc.Cancelled) and job.replaced):
                self._clear()
            raise
        finally:
            self._download.enabled = self.result is not None and not job.replaced

    def _test_whole(self, arguments: dict[str, Any], show: Any, job: Job) -> None:
        result = kc.selective_test(self._network, self._image, progress=job.progress(show), **arguments)
        show(result)
        self._add_interval(result, show, job)
        job.say("Walking along the line")
        seen = result.image_at(result.selection_statistic) if result.randomize else self._image
        shared = {name: arguments[name] for name in _PATH_ARGUMENTS if name in arguments}
        with suppress(kc.InputError):  # a function, or a network with smooth parts, has no pieces
            walk: dict[str, Any] = {
                "window": whole_window(result),
                "time_budget": _PATH_SECONDS,
                "progress": job.progress(),
            }
            path = kc.homotopy_path(self._network, seen, **shared, **walk)
            job.check()
            # A randomized test's line runs through the noisier image. With a noisier reference it is another line.
            if np.allclose([path.statistic, path.stderr], [result.selection_statistic, result.stderr], 1e-9, 0):
                self.path = path
                self._view.change(path=path)
                self._annotate()

    def _test_blobs(
        self, arguments: dict[str, Any], blobs: Any, at: tuple[int, ...] | None, show: Any, job: Job
    ) -> None:
        test = partial(kc.component_tests, self._network, self._image, **arguments, **self._blob_options)

        if blobs is None:
            first = None
            if at is not None:  # the blob that was clicked comes first; under new settings it may be gone
                with suppress(kc.InputError):
                    alone = test(at=at, progress=job.progress())
                    show(first := alone[0], alone.mask)

            def show_so_far(among: kc.ComponentResults) -> None:
                if len(among):
                    show(first or among[0], among.mask)
                    self._view.below = blobs_html(among, first or among[0])

            blobs = test(progress=job.progress(show_so_far))
        result = _covering(blobs, at) or max(blobs, key=lambda blob: len(blob.pixels))
        show(result, blobs.mask, blobs)
        self._view.below = blobs_html(blobs, result)
        self._view.change(blobs=blobs)
        self._add_interval(result, partial(show, marked=blobs.mask, blobs=blobs), job)

    def _add_interval(self, result: kc.SelectiveResult, show: Any, job: Job) -> None:
        if result.converged:
            job.say("Finding the interval")
            show(result, row=result.to_row(progress=job.progress()))

    def _annotate(self) -> None:
        facts = []
        if self._shown["noise"] == "estimate" and self._noise is not None:
            neighbours = number(float(np.max(self._noise.correlation)), 2)
            facts.append(f"Estimated noise: σ = {number(self._noise.sigma)}, correlation of neighbours {neighbours}.")
        if self.blobs and (left_out := self.blobs.n_blobs - len(self.blobs)):
            facts.append(f"Blobs not tested, for want of included pixels around them: {left_out:,}.")
        if path := self.path:
            part = "this stretch of the line" if path.complete else "the part of the line walked so far"
            facts.append(
                f"Linear pieces on {part}: {path.n_encountered:,}. "
                f"Intervals with the same selection: {path.n_truncation:,}."
            )
        tried = len(self._tried) > 1 and _TRIED.format(len(self._tried))
        self._remarks.value = markup.paragraph(" ".join(facts), "dn-muted") + markup.paragraph(tried, "dn-note")
        self._code.value = markup.code(self.code)

    def _clear(self) -> None:
        self._shown, self.result, self.blobs, self.path = {}, None, None, None
        flat = self._image.ndim == 2 or (self._image.ndim == 3 and has_channels(self._image.shape))
        self._view.clear(self._image if flat else None)
        self._remarks.value = self._code.value = ""
        set_class(self._frame, "dn-stale", False)
