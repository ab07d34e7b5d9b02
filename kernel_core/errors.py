"""The errors and warnings that the package raises on purpose."""

from typing import Any


class InputError(ValueError):
    """An argument or a file cannot be used. The message names the cause and the remedy."""


class ModelError(InputError):
    """A model file is damaged, or holds something that cannot be treated exactly."""


class LimitError(InputError):
    """The input is larger than a stated limit."""


class NoRegionError(InputError):
    """The region is empty, or leaves nothing to compare it with."""


class Cancelled(Exception):
    """Raise this from a ``progress`` callback to stop a long call.

    Calls that have finished work to hand back put it in ``partial`` as the exception passes through them.
    """

    partial: Any = None


class InferenceWarning(UserWarning):
    """A result was returned, but something about it needs the user's attention."""
