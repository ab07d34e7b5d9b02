"""The third tab: do the p-values behave as they should where the truth is known?"""

from __future__ import annotations

import ipywidgets as widgets

import kernel_core as kc

from ..figures import markup
from ..figures.calls import call
from ..widgets.panel import Panel, field, on_change, row
from ..widgets.qq_plot import QQPlot

_LEAD = (
    "Each draw makes a new image, lets a network mark a region, and tests it. "
    "In pure noise every finding is false, so a valid test rejects 5% of the time. See what the naive one does."
)
_METHODS = ("naive", "selective", "randomized")
_SIGNALS = {"Pure noise": 0.0, "A faint square": 0.5, "A clear square": 1.0, "A bright square": 2.0}
_NOISES = {
    "Gaussian": "gaussian",
    "Heavy-tailed": "laplace",
    "Skewed": "skew-normal",
    "Correlated, and the test is told": "told",
    "Correlated, and the test is not told": "correlated",
}


class TrustTab(Panel):
    """A live `QQPlot` of three tests on simulated images.

    Attributes
    ----------
    plot : QQPlot
    """

    def __init__(self) -> None:
        super().__init__()
        self.controls = {
            "signal": field(widgets.Dropdown(options=_SIGNALS, description="The image holds")),
            "side": field(
                widgets.Dropdown(options={f"{n} × {n}": n for n in (8, 16, 32, 64)}, value=16, description="Size")
            ),
            "noise": field(widgets.Dropdown(options=_NOISES, description="Its noise is")),
        }
        self._network = kc.data.example_network("paper")
        self.plot = QQPlot({})
        self.children = [widgets.HTML(markup.paragraph(_LEAD, "dn-lead")), row(*self.controls.values()), self.plot]
        on_change(self.controls.values(), self._restart)
        self._restart()

    def _restart(self) -> None:
        side, signal, noise = (self.controls[name].value for name in ("side", "signal", "noise"))
        image = {"signal": signal, "noise": "correlated" if noise == "told" else noise}
        source = kc.studies.Images(side, **image)
        told = {"covariance": source.covariance} if noise == "told" else {"sigma": 1.0}
        setup = [
            call("source = kc.studies.Images", [str(side)], image),
            'network = kc.data.example_network("paper")',
            f"tests = kc.studies.image_tests(network, {_METHODS}, "
            f"{'covariance=source.covariance' if noise == 'told' else 'sigma=1.0'})",
        ]
        self.plot.follow(source, kc.studies.image_tests(self._network, _METHODS, **told), setup="\n".join(setup))
        self.plot.draw(100)
