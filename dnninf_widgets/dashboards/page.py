"""The built-in dashboard: three questions, each on a worked example."""

from __future__ import annotations

from collections.abc import Callable

import ipywidgets as widgets

from ..figures import markup
from ..widgets.element import Element, source
from ..widgets.panel import Panel, stack, styled
from ..widgets.plot import plotly_script
from .region_tab import RegionTab


def _features_tab() -> Panel:
    from .features_tab import FeaturesTab

    return FeaturesTab()


def _trust_tab() -> Panel:
    from .trust_tab import TrustTab

    return TrustTab()


_TABS: dict[str, Callable[[], Panel]] = {
    "Is this region real?": RegionTab,
    "Which features matter?": _features_tab,
    "Can I trust these p-values?": _trust_tab,
}


class _Heading(Element):
    _esm = source("heading.js", package=__package__)
    _css = source("dashboard.css", package=__package__)


class Dashboard(widgets.VBox):
    """The page that ``dnninf dashboard`` serves. A tab is built when it is first opened.

    Attributes
    ----------
    tabs : dict of str to Panel
        The tabs built so far, by title.

    Examples
    --------
    >>> list(Dashboard().tabs)
    ['Is this region real?']
    """

    def __init__(self) -> None:
        self.tabs: dict[str, Panel] = {}
        waiting = markup.paragraph("Loading…", "dn-muted")
        self._holder = widgets.Tab([stack(widgets.HTML(waiting)) for _ in _TABS], titles=list(_TABS))
        super().__init__([_Heading(), styled(self._holder, "dn-tabs")])
        styled(self, "dn", "dn-dashboard")
        self._holder.observe(self._open, "selected_index")
        self._open()
        # A page that is still loading would miss widgets that are made meanwhile.
        self.tabs[self._holder.titles[0]].wait()
        plotly_script()  # compressed now, so that a kernel started ahead of its visitor has it ready

    def _open(self, change: object = None) -> None:
        index = self._holder.selected_index or 0
        title = list(_TABS)[index]
        if title not in self.tabs:
            self.tabs[title] = _TABS[title]()
            self._holder.children[index].children = [self.tabs[title]]
