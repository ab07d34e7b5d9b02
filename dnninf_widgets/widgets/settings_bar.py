"""The controls of a selective test, and the arguments that they stand for."""

from __future__ import annotations

import numbers
from dataclasses import replace
from typing import Any

import ipywidgets as widgets

import kernel_core as kc
from kernel_core.selective.contrasts import Contrast
from kernel_core.selective.regions import Region
from kernel_core.validation import one_of

from .panel import field, set_visible

_ALTERNATIVES = {"Differs": "two-sided", "Is brighter": "greater", "Is darker": "less"}
_RANDOMIZE = 0.5


def _threshold_slider(region: Region) -> widgets.FloatSlider:
    value = region.threshold
    if isinstance(region, kc.ReconstructionError) and value > 0:
        low, high, step = value / 50, 2 * value, value / 50
    elif 0 < value < 1:
        low, high, step = min(0.01, value), max(0.99, value), 0.01
    else:
        span = max(abs(value), 1)
        low, high, step = value - span, value + span, span / 50
    shown = ".2f" if step == 0.01 and value == round(value, 2) else ".3g"
    return widgets.FloatSlider(value, min=low, max=high, step=step, readout_format=shown, description="Threshold")


def _label(contrast: Contrast) -> str:
    if isinstance(contrast, kc.Neighborhood):
        return f"Pixels within {contrast.radius} of it"
    return contrast.words().capitalize()


class SettingsBar:
    """Controls that start from a user's arguments, and offer those arguments among the usual choices."""

    def __init__(
        self,
        *,
        sigma: Any,
        covariance: Any,
        region: Region,
        contrast: Contrast,
        alternative: str,
        delta: float,
        randomize: float | None,
        seed: int,
        blobs: bool,
    ) -> None:
        if not isinstance(region, Region) or not isinstance(contrast, Contrast):
            raise kc.InputError("region must be such as Threshold(0.5), and contrast such as Background().")
        one_of("alternative", alternative, list(_ALTERNATIVES.values()))
        self._region, self._gamma, self._seed = region, _RANDOMIZE if randomize is None else randomize, seed
        self._given = {"sigma": sigma, "covariance": covariance}

        noises = {"Known σ": "sigma", "Estimated": "estimate"}
        if isinstance(sigma, numbers.Real) and covariance is None:
            noise = "sigma"
        elif sigma is None and (covariance is None or (isinstance(covariance, str) and covariance == "estimate")):
            noise = "estimate"
        else:
            noises["As given"] = noise = "given"

        self._contrasts: list[Contrast] = [kc.Background(), kc.Neighborhood(1), kc.Neighborhood(3)]
        if repr(contrast) not in map(repr, self._contrasts):
            self._contrasts.append(contrast)
        choices = [(_label(each), index) for index, each in enumerate(self._contrasts)]
        chosen = [*map(repr, self._contrasts)].index(repr(contrast))

        tests, scopes = {"Exact": "exact", "Randomized": "randomized"}, {"Whole region": "whole", "Each blob": "blobs"}
        test, scope = "exact" if randomize is None else "randomized", "blobs" if blobs else "whole"
        self.controls: dict[str, Any] = {
            "test": widgets.ToggleButtons(options=tests, value=test, description="Test"),
            "scope": widgets.ToggleButtons(options=scopes, value=scope, description="Of"),
            "threshold": _threshold_slider(region),
            "noise": widgets.Dropdown(options=noises, value=noise, description="Noise"),
            "sigma": widgets.FloatText(sigma if noise == "sigma" else 1.0, description="σ"),
            "alternative": widgets.Dropdown(options=_ALTERNATIVES, value=alternative, description="Ask if it"),
            "contrast": widgets.Dropdown(options=choices, value=chosen, description="Compared with"),
            "delta": widgets.FloatText(delta, description="By more than"),
        }
        for control in self.controls.values():
            field(control)
        set_visible(self.controls["sigma"], noise == "sigma")
        self.controls["noise"].observe(
            lambda change: set_visible(self.controls["sigma"], change.new == "sigma"), "value"
        )

    def values(self) -> dict[str, Any]:
        """What each control is set to."""
        return {name: control.value for name, control in self.controls.items()}

    def arguments(self, values: dict[str, Any]) -> dict[str, Any]:
        """Those values as arguments of a test. Noise to be estimated is left out."""
        noise = {"sigma": {"sigma": values["sigma"]}, "given": self._given, "estimate": {}}[values["noise"]]
        arguments = {name: value for name, value in noise.items() if value is not None}
        arguments["region"] = replace(self._region, threshold=float(f"{values['threshold']:.15g}"))  # type: ignore[type-var]
        arguments["contrast"] = self._contrasts[values["contrast"]]
        if values["alternative"] != "two-sided":
            arguments["alternative"] = values["alternative"]
        if values["delta"]:
            arguments["delta"] = values["delta"]
        if values["test"] == "randomized":
            arguments |= {"randomize": self._gamma, "rng": self._seed}
        return arguments
