"""Drive a widget with no page."""

import threading

HOSTILE = "'\"\n); raise SystemExit #"


def executed(code, **names):
    exec(code, names)
    return names


def ask(widget, **content):
    """A request as the page would send it, and the reply."""
    replies, arrived = [], threading.Event()
    widget.send = lambda reply, buffers: (replies.append((reply, buffers)), arrived.set())
    widget._dispatch(widget, content, [memoryview(part) for part in content.pop("buffers", ())])
    assert arrived.wait(60)
    return replies[0]
