"""The first tab: is the region that a network marked real?"""

from __future__ import annotations

from typing import Any, ClassVar

import ipywidgets as widgets
import numpy as np

import kernel_core as kc
from kernel_core.selective.regions import Region

from ..figures.calls import call
from ..widgets.homotopy_explorer import HomotopyExplorer
from ..widgets.panel import field, on_change, row, set_visible, stack
from ..widgets.upload import Upload
from ..widgets.worker import Job
from .tab import Tab

_SCALES: dict[str, dict[str, float]] = {
    "As stored": {},
    "Divided by 255": {"scale": 1 / 255},
    "Divided by 65,535": {"scale": 1 / 65535},
    "Times 255": {"scale": 255.0},
    "0 to 255 as −1 to 1": {"scale": 2 / 255, "offset": -1.0},
}
_SPECK = (35, 66)  # the page opens on a blob about which the naive and the selective test disagree
_KINDS = {"Segments": "threshold", "Classifies": "cam", "Reconstructs": "error"}


class _OwnExplorer(HomotopyExplorer):
    """Points a visitor, who writes no Python, to the controls above it."""

    _PHRASES: ClassVar[dict[str, str]] = HomotopyExplorer._PHRASES | {
        "use region=CAM()": "set “The model” to “Classifies”",
        "Use region=Threshold()": "Set “The model” to “Segments”",
        "with channel=": "as the class number",
        "use network.preprocessed(resize=True)": "set “It takes the image” to “Resized to fit”",
        "use network.preprocessed(scale=1 / 255)": "set “It takes pixel values” to “Divided by 255”",
        "use network.preprocessed(scale=255)": "set “It takes pixel values” to “Times 255”",
    }


class RegionTab(Tab):
    """`HomotopyExplorer` on the nuclei, or on a visitor's own model and image."""

    def __init__(self) -> None:
        super().__init__({"Nuclei": "nuclei", "Your own": "own"})
        self.controls |= {
            "model": Upload("Choose a model", hint="Keras (.keras, .h5) or ONNX. Nothing in it is run."),
            "image": Upload("Choose an image", hint="PNG, JPEG, TIFF or NumPy"),
            "kind": field(widgets.Dropdown(options=_KINDS, description="The model")),
            "channel": field(
                widgets.Text(placeholder="automatic", description="Class number", continuous_update=False)
            ),
            "scale": field(widgets.Dropdown(options=list(_SCALES), description="It takes pixel values")),
            "resize": field(
                widgets.Dropdown(options={"As it is": False, "Resized to fit": True}, description="It takes the image")
            ),
        }
        settings = [self.controls[name] for name in ("kind", "channel", "scale", "resize")]
        self._own = stack(row(self.controls["model"], self.controls["image"]), row(*settings))
        self.children = [self._intro, self._own, self._status, self._slot, self._credit]
        on_change(self.controls.values(), self._choose)
        self._choose()

    def _choose(self) -> None:
        own = self.controls["source"].value == "own"
        set_visible(self._own, own)
        if own:
            self._describe(
                "Give a trained model and one image. If no model is chosen, the nuclei network is used. "
                "Your files stay in memory, and go when you close this page."
            )
        else:
            self._describe(
                "A network marked these blobs as cell nuclei. It would mark something in pure noise too, "
                "so which of them are real?",
                kc.data.CREDITS["nuclei"],
            )
        self._load(self._uploaded if own else self._nuclei)

    def _nuclei(self, job: Job) -> HomotopyExplorer:
        example = kc.data.nuclei()
        setup = "example = kc.data.nuclei()\nnetwork, image = example.network, example.image"
        return HomotopyExplorer(example.network, example.image, sigma=example.sigma, blobs=_SPECK, setup=setup)

    def _uploaded(self, job: Job) -> HomotopyExplorer | None:
        values = {name: control.value for name, control in self.controls.items()}
        if values["model"] is None:
            network, source = kc.data.example_network("nuclei"), 'kc.data.example_network("nuclei")'
        else:
            network = self._contents(self.controls["model"], kc.load_network, job)
            source = f"kc.load_network({values['model'].name!r})"
        if values["image"] is None:
            return None
        image = self._contents(self.controls["image"], kc.read_image, job)
        setup = [f"network = {source}", f"image = kc.read_image({values['image'].name!r})"]
        if network.input_shape[2:] == (1,) and image.shape[2:] == (3,):
            image = image.mean(axis=2)
            setup.append("image = image.mean(axis=2)")
            job.note("The model takes grey images, so the three colours of this one were averaged.")

        steps: dict[str, Any] = _SCALES[values["scale"]] | ({"resize": True} if values["resize"] else {})
        if steps:
            network = network.preprocessed(**steps)
            setup.append(call("network = network.preprocessed", [], steps))
        spread = float(np.std(image)) * steps.get("scale", 1)
        region = _region(values["kind"], values["channel"].strip(), spread)
        return _OwnExplorer(network, image, region=region, randomize=0.5, setup="\n".join(setup))


def _region(kind: str, channel: str, spread: float) -> Region:
    """The rule for a kind of model. `spread` only gives a slider for reconstruction errors a sensible range."""
    if channel and not channel.isdecimal():
        raise kc.InputError(f"The class number must be a whole number from 0, or left empty; got {channel!r}.")
    index = int(channel) if channel else None
    if kind == "error":
        return kc.ReconstructionError(float(f"{spread or 1:.1g}"))
    return kc.CAM(target=index) if kind == "cam" else kc.Threshold(channel=index)
