import base64
import io
import json
import re
from xml.etree import ElementTree

import numpy as np
import plotly.graph_objects as go
import pytest
from PIL import Image
from scipy import stats

import dnninf_widgets as dw
import kernel_core as kc
from dnninf_widgets.figures.line import interval_window, line_figure
from dnninf_widgets.figures.results import result_html
from dnninf_widgets.figures.style import ORANGE, pvalue_text

HOSTILE = "<script>alert(1)</script>&\x07"


@pytest.fixture(scope="module")
def results(paper, two_squares):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3, 3))
    y = X[:, 0, 0] + rng.normal(size=200)

    def relevance(X, features):
        return kc.relevance_test(kc.relevance.ready_made_learner("linear", X, y), X, y, features, n_splits=1, rng=0)

    return {
        "exact": kc.selective_test(paper, two_squares, sigma=1.0),
        "carved": kc.selective_test(paper, two_squares, sigma=1.0, randomize=0.5, rng=0),
        "fission": kc.selective_test(lambda x: x, two_squares, sigma=1.0, randomize=0.5, rng=0),
        "blobs": kc.component_tests(paper, two_squares, sigma=1.0),
        "path": kc.homotopy_path(paper, two_squares, sigma=1.0),
        "pixels": relevance(X, {HOSTILE: np.s_[:1, :1]}),
        "columns": relevance(X[:, 0], {HOSTILE: [0], "other": [1]}),
        "study": kc.studies.run_study(lambda rng: rng.random(), {HOSTILE: lambda p, rng: p}, 30, rng=0),
    }


@pytest.mark.parametrize("name", ["exact", "carved", "fission", "blobs", "path", "pixels", "columns", "study"])
def test_every_result_draws_and_shows_itself_also_after_saving(results, name):
    kc.save(results[name], stream := io.BytesIO())
    for result in (results[name], kc.load(stream.getvalue())):
        figure, html = dw.plot(result), result_html(result)
        assert isinstance(figure, go.Figure)
        assert "<script" not in html + str(figure.to_dict())
        assert "<table" in html
        pictures = re.findall(r'src="data:image/(png|svg\+xml);base64,([^"]+)"', html)
        assert pictures
        for kind, encoded in pictures:
            content = base64.b64decode(encoded)
            if kind == "png":
                Image.open(io.BytesIO(content)).verify()
            else:
                assert not any(node.tag.endswith("script") for node in ElementTree.fromstring(content).iter())
                assert b"nan" not in content


def trace(spec, name):
    found = next(each for each in spec["data"] if each["name"] == name)
    return np.array(found["x"]), np.array(found["y"])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("delta", [0.0, 0.6])
@pytest.mark.parametrize("options", [{}, {"alternative": "less"}, {"randomize": 0.5, "rng": 1}])
def test_the_shaded_share_of_the_density_is_the_pvalue(paper, seed, options, delta):
    image = np.random.default_rng(seed).standard_normal((12, 12))
    result = kc.selective_test(paper, image, sigma=1.0, delta=delta, **options)
    spec = line_figure(result)
    whole, tail = (np.trapezoid(*trace(spec, name)[::-1]) for name in ("Null given the selection", "Tail"))
    assert min((1 if options.get("alternative") else 2) * tail / whole, 1) == pytest.approx(result.pvalue, abs=0.02)


def test_bars_are_the_truncation_set_to_the_last_bit(results):
    result = results["exact"]
    window = interval_window(result)
    bars = next(each for each in line_figure(result, window=window)["data"] if each["line"]["color"] == ORANGE)
    assert list(bars["x"][:2]) in result.truncation.tolist()
    assert window[0] < bars["x"][0] < result.statistic < bars["x"][1] < window[1]


def test_qq_points_are_the_order_statistics_over_beta_bounds():
    p = np.random.default_rng(0).random(50)
    band, _, points = dw.plot({"p": p}, "log").data
    assert np.allclose(points.y, -np.log10(np.sort(p)))
    assert np.allclose(points.x, -np.log10(np.arange(1, 51) / 51))
    assert 10 ** -max(band.y) < stats.beta.ppf(0.025, 1, 50)  # simultaneous, so wider than a pointwise band


def test_a_missing_value_in_a_users_figure_is_a_gap_that_a_browser_can_parse():
    view = dw.Plot({"data": [{"y": [1, float("nan")], "x": np.array([0.1 + 0.2, np.inf])}]})
    assert json.loads(view._figure) == {"data": [{"y": [1, None], "x": [0.1 + 0.2, None]}]}


def test_rounding_never_crosses_the_level():
    for value in 0.05 + np.r_[0, np.geomspace(1e-15, 1e-2, 30), -np.geomspace(1e-15, 1e-2, 30)]:
        assert (float(pvalue_text(value)) <= 0.05) == (value <= 0.05)


def test_a_kind_that_does_not_fit_is_refused(results):
    with pytest.raises(kc.InputError, match="'forest'"):
        dw.plot(results["columns"], "image")
    with pytest.raises(kc.InputError, match="cannot be drawn"):
        dw.plot("a result")
