"""The base of the widgets that compute, and the pieces that lay them out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Self, TypeVar

import ipywidgets as widgets

import kernel_core as kc

from .element import resend
from .status import Status

W = TypeVar("W", bound=widgets.DOMWidget)


def styled(widget: W, *classes: str) -> W:
    """The widget, with these CSS classes."""
    for name in classes:
        widget.add_class(name)
    return widget


def field(control: W) -> W:
    """A stock control with its label above it."""
    return styled(control, "dn-field")


def row(*children: widgets.Widget, kind: str = "dn-row") -> widgets.HBox:
    """Widgets side by side, wrapping where the window is narrow."""
    return styled(widgets.HBox(children), "dn-row", kind)


def stack(*children: widgets.Widget) -> widgets.VBox:
    """Widgets one above another."""
    return styled(widgets.VBox(children), "dn-stack")


def button(label: str, action: Callable[[], object], *, primary: bool = False, tooltip: str = "") -> widgets.Button:
    """A button that calls `action`."""
    control = widgets.Button(description=label, tooltip=tooltip or None, button_style="primary" if primary else "")
    control.on_click(lambda clicked: action())
    return control


def on_change(controls: Iterable[widgets.Widget], action: Callable[[], object]) -> None:
    """Call `action` when the value of any of the controls changes."""
    for control in controls:
        control.observe(lambda change: action(), "value")


def set_class(widget: widgets.DOMWidget, name: str, on: bool) -> None:
    """Add or remove a CSS class. An anywidget ignores such changes once it is drawn, so put it in a box."""
    (widget.add_class if on else widget.remove_class)(name)


def set_visible(widget: widgets.DOMWidget, visible: bool) -> None:
    """Show or hide a widget inside a panel."""
    set_class(widget, "dn-hidden", not visible)


class Panel(widgets.VBox):
    """A box of widgets with a worker thread.

    Attributes
    ----------
    controls : dict of str to widget
        The panel's controls. Setting the ``value`` of one does what moving it does.
    """

    _PHRASES: ClassVar[dict[str, str]] = {}
    """Remedies that `kernel_core` gives as Python, and the same in terms of the panel's controls."""

    def __init__(self) -> None:
        super().__init__()
        styled(self, "dn", "dn-panel")
        self.controls: dict[str, Any] = {}
        self._status = Status(self._catch_up, self._PHRASES)
        self._worker = self._status.worker

    @property
    def busy(self) -> bool:
        """Whether work is running."""
        return self._worker.busy

    @property
    def error(self) -> str:
        """Why the last piece of work failed, as the widget shows it; empty if it did not."""
        return self._status.state.error

    def wait(self, timeout: float | None = None) -> Self:
        """Block until the work has finished or was cancelled, and raise its error if it failed.

        Parameters
        ----------
        timeout : float, optional
            Seconds after which to raise `TimeoutError`. The work goes on.
        """
        if not self._worker.wait(timeout):
            raise TimeoutError(f"The widget is still working after {timeout} s. Wait longer, or call cancel().")
        if self._worker.failure:
            raise self._worker.failure
        return self

    def cancel(self) -> None:
        """Stop the work, as the Cancel button does."""
        self._worker.cancel()

    def close(self) -> None:
        """Stop the work, and release the panel and everything in it."""
        if getattr(self, "comm", None) is not None and hasattr(self, "_worker"):
            self.cancel()
            for child in self.children:
                discard(child)
        super().close()

    def __repr__(self) -> str:
        return f"{type(self).__name__} (run the notebook to see this widget)"

    def _hide(self, names: Iterable[str]) -> None:
        for name in [names] if isinstance(names, str) else names:
            if name not in self.controls:
                raise kc.InputError(f"hide names the control {name!r}; the controls are {', '.join(self.controls)}.")
            set_visible(self.controls[name], False)

    def _catch_up(self) -> None:
        """Send again what a job may have changed while the page was loading, and so not yet listening."""
        for widget in _descendants(self):
            resend(widget)


def _descendants(widget: widgets.Widget) -> Iterator[widgets.Widget]:
    for child in getattr(widget, "children", ()):
        yield child
        if not isinstance(child, Panel):
            yield from _descendants(child)


def discard(widget: widgets.Widget) -> None:
    """Close a widget with all its parts. ipywidgets holds on to every open widget, and so to its data."""
    for part in [widget] if isinstance(widget, Panel) else [*_descendants(widget), widget]:
        for held in (getattr(part, "layout", None), getattr(part, "style", None), part):
            if held is not None:
                held.close()
