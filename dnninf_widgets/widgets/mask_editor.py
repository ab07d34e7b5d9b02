"""Named boolean masks that both the page and Python may change."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np
import traitlets
from numpy.typing import NDArray

import kernel_core as kc

from ..figures.style import SERIES
from .element import Element

MAX_REGIONS = 1024


def encode(mask: NDArray[np.bool_]) -> bytes:
    """Where each run of True starts and stops in the flattened mask. A painted region has few runs."""
    return np.flatnonzero(np.diff(mask.ravel(), prepend=False, append=False)).astype("<u4").tobytes()


def decode(runs: Any, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """The mask that `encode` was given."""
    edges = np.frombuffer(runs, "<u4").astype(np.int64)
    lengths = np.diff(edges, prepend=0, append=np.prod(shape))
    if len(edges) % 2 or (lengths < 0).any():
        raise ValueError("runs must be pairs of positions inside the mask, in order")
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(shape)


class Regions(dict):
    """A dictionary that tells its widget of changes, so that ``selector.regions["eye"] = mask`` shows at once."""

    def __init__(self, owner: MaskEditor, masks: Mapping[str, NDArray[np.bool_]]) -> None:
        super().__init__(masks)
        self._owner = owner

    def __setitem__(self, name: str, mask: Any) -> None:
        self.update({name: mask})

    def __delitem__(self, name: str) -> None:
        self.pop(name)

    def _replace(self, masks: dict[str, Any]) -> None:
        self._owner.regions = masks
        super().clear()
        super().update(self._owner.regions)

    def __eq__(self, other: object) -> bool:
        """Compares whole masks, where a plain dictionary of arrays would raise. Observers hear only of real changes."""
        if not isinstance(other, Mapping) or list(self) != list(other):
            return False
        return all(mask is other[name] or np.array_equal(mask, other[name]) for name, mask in self.items())

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def pop(self, name: str, *default: Any) -> Any:  # type: ignore[override]
        masks = dict(self._owner.regions)
        mask = masks.pop(name, *default)
        self._replace(masks)
        return mask

    def update(self, *others: Any, **named: Any) -> None:  # type: ignore[override]
        self._replace(self._owner.regions | dict(*others, **named))

    def clear(self) -> None:
        self._replace({})

    def __ior__(self, other: Any) -> Regions:  # type: ignore[misc, override]
        self.update(other)
        return self

    def popitem(self) -> tuple[str, Any]:
        name, _ = dict(self).popitem()
        return name, self.pop(name)

    setdefault = MutableMapping.setdefault  # type: ignore[assignment]


class MaskEditor(Element):
    """Keeps `regions`, for Python, in step with ``_layers``, for the page.

    The page may hold empty layers, such as one that is about to be painted. They are left out of `regions`.
    """

    regions = traitlets.Any()
    _layers: Any = traitlets.List().tag(sync=True, echo_update=False)
    _palette = traitlets.List(list(SERIES)).tag(sync=True)

    def __init__(self, shape: tuple[int, ...], regions: Mapping[str, Any] | None, **traits: Any) -> None:
        self._mask_shape = shape
        self._decoded: dict[bytes, NDArray[np.bool_]] = {}
        self._from_page = False
        super().__init__(**traits)
        self.regions = {} if regions is None else regions

    def _mask(self, name: str, selection: Any) -> NDArray[np.bool_]:
        """A new mask from any form of selection that the editor takes."""
        raise NotImplementedError

    @traitlets.validate("regions")
    def _check_regions(self, proposal: Any) -> Regions:
        if self._from_page:
            return Regions(self, proposal.value)
        if not isinstance(proposal.value, Mapping):
            raise kc.InputError(f"regions must be a dict of masks by name; got {type(proposal.value).__name__}.")
        if len(proposal.value) > MAX_REGIONS:
            raise kc.LimitError(f"There are {len(proposal.value):,} regions, and the limit is {MAX_REGIONS:,}.")
        masks = {str(name): self._mask(str(name), selection) for name, selection in proposal.value.items()}
        for mask in masks.values():
            mask.flags.writeable = False  # a change in place could not reach the page
        return Regions(self, masks)

    @traitlets.observe("regions")
    def _send_regions(self, change: Any) -> None:
        if self._from_page:
            self._from_page = False  # whatever the observers that follow set comes from Python
        else:
            self._layers = [{"name": name, "runs": encode(mask)} for name, mask in self.regions.items()]

    def set_state(self, sync_data: dict[str, Any]) -> None:
        """Take the layers that the page sent, if they are well formed, and nothing else from it."""
        try:
            layers: list[dict[str, Any]] = [
                {"name": str(layer["name"]), "runs": bytes(memoryview(layer["runs"]))} for layer in sync_data["_layers"]
            ]
            if len(layers) > MAX_REGIONS or len({layer["name"] for layer in layers}) < len(layers):
                raise ValueError("too many regions, or two with one name")
            known = self._decoded
            self._decoded = {
                runs: known[runs] if runs in known else decode(runs, self._mask_shape)
                for runs in (layer["runs"] for layer in layers)
                if runs
            }
        except (KeyError, TypeError, ValueError):
            self.send_state("_layers")
            return
        for mask in self._decoded.values():
            mask.flags.writeable = False
        super().set_state({"_layers": layers})
        self._from_page = True
        try:
            self.regions = {layer["name"]: self._decoded[layer["runs"]] for layer in layers if layer["runs"]}
        finally:
            self._from_page = False
