import json

import numpy as np
import pytest

import kernel_core as kc
from tests.selective.helpers import REFERENCE, ar_covariance, model

CASES = [
    pytest.param(case, suffix, id=f"{case['name']}-{suffix}")
    for case in json.loads((REFERENCE / "cases.json").read_text())
    for suffix in ("onnx", "keras")
    if (REFERENCE / "models" / f"{case['model']}.{suffix}").exists()
]


@pytest.mark.parametrize(("case", "suffix"), CASES)
def test_agrees_with_an_independent_implementation(case, suffix):
    images = np.load(REFERENCE / "images.npz")
    network, image = model(case["model"], suffix), images[case["name"]]
    slack = 30 if (case["model"], suffix) == ("unet", "keras") else 1
    contrast = {"background": kc.Background(), "neighborhood": kc.Neighborhood(1)}.get(case["contrast"])
    options = {
        "region": getattr(kc, case["region"]["kind"])(case["region"]["threshold"]),
        "contrast": contrast or kc.Reference(images[case["name"] + "-reference"]),
        **({"covariance": ar_covariance(len(image), case["rho"])} if case["rho"] else {"sigma": 1.0}),
    }
    whole = kc.selective_test(network, image, rtol=0, **options)
    assert whole.mask.sum() == case["mask_size"]
    assert (whole.statistic, whole.stderr) == pytest.approx((case["statistic"], case["stderr"]), rel=1e-6)
    found = np.clip(whole.truncation / whole.stderr, -case["reach"], case["reach"])
    np.testing.assert_allclose(found[found[:, 0] < found[:, 1]], case["truncation_z"], rtol=0, atol=1e-5 * slack)
    for alternative, pvalue in case["pvalue"].items():
        result = kc.selective_test(network, image, alternative=alternative, **options)
        assert result.pvalue == pytest.approx(pvalue, rel=1e-4 * slack)
        assert result.pvalue_bounds[0] >= result.pvalue * (1 - 1e-6)
