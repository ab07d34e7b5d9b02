"""The base of every widget that has JavaScript of its own."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any, TypeAlias

import anywidget
import ipywidgets as widgets

import kernel_core as kc

Reply: TypeAlias = tuple[dict[str, Any], list[Any]]
"""What goes back to the page: JSON, and binary buffers."""

_log = logging.getLogger("dnninf_widgets")


@cache
def source(*names: str, package: str = __package__) -> str:
    """Files of a package, joined. Scripts share code this way, so there is nothing to build."""
    return "\n".join((files(package) / name).read_text("utf-8") for name in names)


def explain(error: BaseException) -> str:
    """An exception in words for the page."""
    if isinstance(error, kc.InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory for this. Try a smaller image, table or model."
    _log.debug("A widget's work failed", exc_info=error)
    return f"{type(error).__name__}: {error}"


def resend(widget: widgets.Widget) -> None:
    """Send a widget's state to a page that may have missed some of it."""
    keys, sent = [key for key in widget.keys if key not in ("_esm", "_css")], None
    while sent != (state := widget.get_state(keys)):  # a job may change it again as it is being sent
        widget.send_state(keys)
        sent = state


class Element(anywidget.AnyWidget):
    """An anywidget whose page sends numbered requests, each answered once, with a value or with an error.

    A request of kind ``name`` goes to the method ``_answer_name(content, buffers)``. Requests come from the visitor,
    so each method checks what it is given. One that returns None must call `_reply` itself, later.
    """

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits)
        self.on_msg(self._dispatch)

    def _dispatch(self, widget: object, content: Any, buffers: list[memoryview]) -> None:
        if not isinstance(content, dict):
            return
        answer = getattr(self, f"_answer_{content.get('kind')}", None)
        if answer is not None:
            self._reply(content, lambda: answer(content, buffers))

    def _answer_state(self, content: dict[str, Any], buffers: list[memoryview]) -> Reply:
        resend(self)
        return {}, []

    def _reply(self, request: dict[str, Any], compute: Callable[[], Reply | None]) -> None:
        try:
            reply = compute()
        except kc.Cancelled:
            raise
        except Exception as error:
            reply = {"error": explain(error)}, []
        if reply is not None:
            self.send({"id": request.get("id"), **reply[0]}, reply[1])
