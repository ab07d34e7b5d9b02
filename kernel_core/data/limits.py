"""How large an input may be. Readers check these before they allocate.

They are read at each call, so a script with the memory to spare can raise one:
``kernel_core.data.limits.MAX_PIXELS = 10**9``.
"""

import sys

from ..errors import LimitError

MAX_FILE_BYTES = 512 * 2**20
"""One file, and so one upload."""

MAX_UNPACKED_BYTES = 2 * 2**30
"""The contents of an archive or of a compressed file, and all the decoded images of a folder together."""

MAX_FILES = 200_000
"""The files in a folder or an archive, and the pages of a TIFF."""

MAX_PIXELS = 8192 * 8192
"""The pixels of one image, volume or stack."""

MAX_CELLS = 50_000_000
"""The rows of a table times its columns."""

MAX_COLUMNS = 50_000
"""The columns of a table."""

_UNITS = {
    "MAX_FILE_BYTES": ("bytes", "Save a part of it."),
    "MAX_UNPACKED_BYTES": ("bytes once unpacked", "Split it into parts."),
    "MAX_FILES": ("files or pages", "Split it into parts."),
    "MAX_PIXELS": ("pixels", "Crop it, or save a few slices."),
    "MAX_CELLS": ("cells", "Save fewer rows or columns."),
    "MAX_COLUMNS": ("columns", "Save fewer columns."),
}


def check(limit: str, amount: int, name: str) -> None:
    """Refuse the input called ``name`` if ``amount`` is past the limit of this module that is called ``limit``."""
    allowed = getattr(sys.modules[__name__], limit)
    if amount > allowed:
        unit, remedy = _UNITS[limit]
        raise LimitError(
            f"{name} has at least {amount:,} {unit}, and the limit is {allowed:,}. {remedy} "
            f"A script with the memory to spare can raise kernel_core.data.limits.{limit}."
        )
