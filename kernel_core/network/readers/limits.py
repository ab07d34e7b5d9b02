"""How large a model may be. Each size is checked as the file declares it, before anything is allocated."""

from kernel_core.errors import LimitError

MAX_MODEL_BYTES = 2**31
"""A model file, or one part of it unpacked."""
MAX_CONFIG_BYTES = 2**25
"""A Keras model's description of its layers."""
MAX_NODES = 20_000
"""Layers or ONNX nodes, with nested models and functions written out."""
MAX_WEIGHTS = 2**28
"""Stored weights; and, apart from those, the constants that a graph computes from them."""
MAX_GRAPH_NUMBERS = 2**30
"""The tables of all layers together, for one size of image."""


def check(count: int, limit: int, what: str) -> None:
    """Refuse a model with more than ``limit`` of something."""
    if count > limit:
        raise LimitError(
            f"The model has {count:,} or more {what}, past the limit of {limit:,}. "
            "To test it, pass a function that runs it, with randomize=0.5."
        )


def check_unpacked(unpacked: int, packed: int) -> None:
    """Refuse a file that swells as trained weights never do."""
    limit = min(max(2**26, 100 * packed), MAX_MODEL_BYTES)
    if unpacked > limit:
        raise LimitError(
            f"The model file has {packed:,} bytes but unpacks to {unpacked:,} or more, past its limit of {limit:,}. "
            "Save it again, without compression and without the optimizer."
        )
