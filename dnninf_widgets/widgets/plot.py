"""A plotly figure in a widget, with plotly's script sent once a page."""

from __future__ import annotations

import gzip
from functools import cache
from importlib.resources import files
from typing import Any

import traitlets
from plotly.io.json import to_json_plotly

from ..figures.style import INK, Spec
from .element import Element, Reply, source


@cache
def plotly_script() -> bytes:
    """The copy of plotly.js that comes with plotly, compressed."""
    return gzip.compress((files("plotly") / "package_data" / "plotly.min.js").read_bytes(), 6)


class Plot(Element):
    """Show a plotly figure, offline and in the page's theme.

    However many of these a page has, plotly's script crosses to it once.

    Parameters
    ----------
    figure : plotly.graph_objects.Figure or dict, optional

    Examples
    --------
    >>> import dnninf_widgets as dw
    >>> view = dw.Plot(dw.plot({"p-values": [0.2, 0.5, 0.9]}))
    >>> view.draw({"data": [{"type": "bar", "y": [3, 1, 2]}]})
    """

    _esm = source("shared.js", "plotly.js", "plot.js")
    _css = source("shared.css")
    _figure = traitlets.Unicode("null").tag(sync=True)
    _ink = traitlets.Unicode(INK).tag(sync=True)

    def __init__(self, figure: Any = None) -> None:
        super().__init__()
        self.draw(figure)

    def draw(self, figure: Spec | Any) -> None:
        """Replace the figure. None clears it."""
        self._figure = to_json_plotly(figure)

    def _answer_plotly(self, content: dict[str, Any], buffers: list[memoryview]) -> Reply:
        return {}, [plotly_script()]
