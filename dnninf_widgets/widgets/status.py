"""The line that shows progress, Cancel, errors and notes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

import traitlets

from .element import Element, Reply, source
from .worker import State, Worker


class Status(Element):
    """A worker thread, and what it has to say. It also brings the styles of the panel around it."""

    _esm = source("shared.js", "status.js")
    _css = source("shared.css", "panel.css")
    _state = traitlets.Dict().tag(sync=True)

    def __init__(self, on_shown: Callable[[], object], phrases: Mapping[str, str]) -> None:
        self._news = False
        super().__init__(_state=asdict(State()))
        self.add_class("dn-grow")
        self.state = State()
        self.worker = Worker(self.show)
        self._on_shown, self._phrases = on_shown, phrases

    def show(self, state: State) -> None:
        """Replace what the line says."""
        self.state = replace(state, error=self.reworded(state.error), notes=tuple(map(self.reworded, state.notes)))
        self._state, self._news = asdict(self.state), True

    def get_state(self, key: Any = None, drop_defaults: bool = False) -> dict[str, Any]:
        """A loading page asks for the whole state, and hears of no change until it has drawn it."""
        if key is None:
            self._news = self._state["busy"]
        return super().get_state(key, drop_defaults)

    def reworded(self, text: str) -> str:
        """A message of `kernel_core`, with its remedies in terms of the panel's controls."""
        for python, words in self._phrases.items():
            text = text.replace(python, words)
        return text

    def _answer_cancel(self, content: dict[str, Any], buffers: list[memoryview]) -> Reply:
        self.worker.cancel()
        return {}, []

    def _answer_again(self, content: dict[str, Any], buffers: list[memoryview]) -> Reply:
        self.worker.resume()
        return {}, []

    def _answer_shown(self, content: dict[str, Any], buffers: list[memoryview]) -> Reply:
        if self._news:
            self._on_shown()
        return {}, []
