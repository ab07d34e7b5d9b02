"""Names of settings, in any letter case and with any separator."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any


def usual_spelling(value: Any, names: Iterable[str], aliases: Mapping[str, str] | None = None) -> Any:
    """The one of ``names`` that ``value`` means, or ``value`` itself if there is none.

    Examples
    --------
    >>> usual_spelling("One_Split", ["pcm", "one-split"])
    'one-split'
    """
    if not isinstance(value, str):
        return value
    meanings = {name: name for name in names} | dict(aliases or {})
    return {_bare(spelling): name for spelling, name in meanings.items()}.get(_bare(value), value)


def _bare(name: str) -> str:
    return re.sub(r"[-_\s]", "", name.lower())
