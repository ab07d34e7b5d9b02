"""The widgets as a user meets them, in JupyterLab and in Voila. The notebook reports what Python sees through files."""

import hashlib
import io
import json

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import kernel_core as kc
from tests.widgets.browsing import drag, point_in, run_all_cells, serving, shown_mask, until, visiting, write_notebook

HOSTILE = """=<img src=x onerror="console.error('ran')"><b>bold</b>'$x$"""
NOTEBOOK = f"""
import hashlib, json, os, time
import ipywidgets as widgets, numpy as np, pandas as pd
import dnninf_widgets as dw, kernel_core as kc
from dnninf_widgets.dashboards.region_tab import RegionTab

def tell(name, value):
    with open(name + ".part", "w") as file:
        json.dump(value, file)
    os.replace(name + ".part", name + ".json")

def masks(regions):
    return {{name: mask.tolist() for name, mask in regions.items()}}

def slow_learner(X, y):
    time.sleep(5)
    return lambda X: np.zeros(len(X))

rng = np.random.default_rng(0)
selector = dw.RegionSelector(rng.random((5, 20, 30)))
selector.observe(lambda change: tell("regions", masks(change.new)), "regions")
setter = widgets.Button(description="Set from Python")
setter.on_click(lambda _: setattr(selector, "regions", {{{HOSTILE!r}: np.s_[2:4, 1:6]}}))

explorer = dw.HomotopyExplorer(kc.data.example_network("paper"), np.load("image.npy"), sigma=1.0)
explorer.observe(lambda change: tell("position", change.new), "position")

table = pd.DataFrame(rng.normal(size=(200, 3)), columns=[{HOSTILE!r}, "b", "c"])
y = 2 * table.iloc[:, 0] + rng.normal(size=200)
columns = dw.RelevanceExplorer("linear", table, y, n_splits=2)
slow = dw.RelevanceExplorer(slow_learner, table, y, regions={{"b": ["b"]}})
live = dw.QQPlot(source=lambda rng: time.sleep(0.02), tests={{{HOSTILE!r}: lambda data, rng: rng.random()}})

upload = dw.Upload("Any file", max_bytes=32 * 2**20)
upload.observe(lambda change: tell("digest", hashlib.sha256(change.new.content).hexdigest()), "value")
own = RegionTab()
own.controls["source"].value = "own"

prices = {{"Price ($)": ["b"], "Tax ($)": ["c"]}}
display(dw.RelevanceExplorer("linear", table, table["b"] + table["c"] + y / 9, regions=prices).run().wait().result)

names = ["selector", "setter", "explorer", "columns", "slow", "live", "upload", "own"]
widgets.VBox([globals()[name].add_class("the-" + name) for name in names])
"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module", params=["lab", "voila"])
def opened(request, browser, tmp_path_factory, two_squares):
    folder = tmp_path_factory.mktemp(request.param)
    np.save(folder / "image.npy", two_squares)
    write_notebook(folder / "widgets.ipynb", NOTEBOOK)
    in_lab = request.param == "lab"
    with serving(folder, *(("lab", ".") if in_lab else ("dashboard", "widgets.ipynb"))) as server:
        url = f"{server.base}/lab/tree/widgets.ipynb?token={server.token}" if in_lab else server.url
        with visiting(browser, url) as page:
            if in_lab:
                run_all_cells(page)
            page.wait_for_selector(".the-explorer [data-testid=pvalue]")
            yield page, folder


@pytest.fixture
def page(opened):
    yield opened[0]
    problems, opened[0].problems[:] = list(opened[0].problems), []
    assert problems == []


@pytest.fixture
def told(opened):
    """Do something, and return what the notebook then reports under a name."""

    def after(name, action):
        file = opened[1] / f"{name}.json"
        file.unlink(missing_ok=True)
        action()
        until(lambda: opened[0].wait_for_timeout(1) or file.exists())
        return json.loads(file.read_text())

    return after


def block(rows, columns):
    mask = np.zeros((20, 30), bool)
    mask[rows, columns] = True
    return mask


def test_what_is_painted_is_what_python_reads(page, told):
    part = page.locator(".the-selector")
    canvas = part.get_by_test_id("paint")

    def paint(*pixels):
        points = [((column + 0.5) / 30, (row + 0.5) / 20) for row, column in pixels]
        return told("regions", lambda: drag(page, canvas, *points))

    def press(keys):
        return told("regions", lambda: page.keyboard.press(keys))

    rectangle = block(slice(3, 9), slice(5, 13))
    assert paint((3, 5), (8, 12)) == {"Region 1": rectangle.tolist()}

    page.keyboard.press("e")
    part.get_by_label("Size").fill("1")
    erased = rectangle & ~block(5, slice(None))
    assert paint((5, 1), (5, 20)) == {"Region 1": erased.tolist()}
    assert press("Control+z") == {"Region 1": rectangle.tolist()}
    assert press("Control+Shift+z") == {"Region 1": erased.tolist()}

    page.keyboard.press("n")
    page.keyboard.press("b")
    outline = paint((12, 2), (12, 8), (17, 8), (17, 2), (12, 2))["Region 2"]
    assert outline == (block(slice(12, 18), slice(2, 9)) & ~block(slice(13, 17), slice(3, 8))).tolist()
    page.keyboard.press("f")
    assert paint((14, 5))["Region 2"] == block(slice(12, 18), slice(2, 9)).tolist()

    page.keyboard.press("n")
    page.keyboard.press("l")
    lasso = np.array(paint((2, 16), (2, 28), (14, 28))["Region 3"])
    rows, columns = np.mgrid[:20, :30]
    assert lasso[(rows > 2) & (columns < 28) & (columns - 16 > rows - 2)].all()
    assert not lasso[(rows < 2) | (columns > 28) | (columns - 16 < rows - 2)].any()

    page.keyboard.press("t")
    regions = told("regions", part.get_by_role("button", name="One region per tile").click)
    tiles = kc.relevance.grid((20, 30), 4)
    assert {name: regions[name] for name in tiles} == {name: mask.tolist() for name, mask in tiles.items()}


def test_python_sets_regions_and_keys_paint_on_them_when_zoomed(page, told):
    part = page.locator(".the-selector")
    told("regions", page.locator(".the-setter").click)
    expect(part.get_by_label("Name").first).to_have_value(HOSTILE)
    expect(part).to_contain_text("10 px")

    canvas = part.get_by_test_id("paint")
    part.get_by_role("button", name="Rectangle").click()
    part.get_by_role("button", name="Zoom in").click()
    canvas.focus()
    for key in ("Enter", "ArrowRight", "ArrowRight", "ArrowDown"):
        page.keyboard.press(key)
    wanted = block(slice(2, 4), slice(1, 6)) | block(slice(10, 12), slice(15, 18))
    assert told("regions", lambda: page.keyboard.press("Enter")) == {HOSTILE: wanted.tolist()}


def test_scrubbing_shows_the_mask_that_mask_at_gives(page, told, paper, two_squares):
    part = page.locator(".the-explorer")
    path = kc.homotopy_path(paper, two_squares, sigma=1.0)
    expect(part.locator(".dn-stale")).to_have_count(0)
    assert (shown_mask(part.get_by_test_id("observed-mask")) == path.mask).all()
    for share in (0.3, 0.97):
        z = told("position", lambda share=share: drag(page, part.get_by_test_id("line"), (0.8, 0.5), (share, 0.5)))
        page.wait_for_function("z => Number(document.querySelector('.the-explorer [data-z]').dataset.z) === z", arg=z)
        assert (shown_mask(part.get_by_test_id("moved-mask")) == path.mask_at(z)).all()
        assert (path.mask_at(z) != path.mask).any()
        expect(part.get_by_test_id("moved-caption")).to_contain_text(
            f"{(path.mask & ~path.mask_at(z)).sum()} pixels left"
        )


def test_zoom_resolves_a_millionth(page, told, paper, two_squares):
    line = page.locator(".the-explorer").get_by_test_id("line")
    line.focus()
    page.keyboard.press("Home")
    observed = kc.selective_test(paper, two_squares, sigma=1.0).statistic
    for _ in range(12):
        page.keyboard.press("+")
    until(lambda: float(line.get_attribute("aria-valuemax")) - float(line.get_attribute("aria-valuemin")) < 1e-6)
    assert 0 < told("position", lambda: page.keyboard.press("ArrowRight")) - observed < 1e-8
    ticks = page.locator(".the-explorer .xtick text")
    until(lambda: len(set(texts := ticks.all_text_contents())) >= 3 and all(len(text) > 7 for text in texts))
    page.keyboard.press("0")


def test_a_click_tests_that_blob(page, paper, two_squares):
    part = page.locator(".the-explorer")
    blob = kc.component_tests(paper, two_squares, sigma=1.0, at=(6, 6))[0]
    part.get_by_test_id("observed-image").scroll_into_view_if_needed()
    page.mouse.click(*point_in(part.get_by_test_id("observed-image"), 6.5 / 32, 6.5 / 24))
    expect(part.locator(".dn-aside")).to_contain_text(blob.summary())
    expect(part.locator(".dn-aside")).to_contain_text("95% interval")
    with page.expect_download() as download:
        part.get_by_role("button", name="Save results").click()
    saved = kc.load(download.value.path())
    assert saved[saved.labels[6, 6] - 1].pvalue == blob.pvalue
    part.get_by_role("button", name="Whole region").click()


def test_cancel_stops_a_fit_and_a_study(page):
    slow, live = page.locator(".the-slow"), page.locator(".the-live")
    slow.get_by_role("button", name="Run the test").click()
    expect(slow).to_contain_text("Fitting")
    slow.get_by_role("button", name="Cancel").click()
    expect(slow).to_contain_text("Cancelled.")

    live.get_by_role("button", name="Draw 1,000").click()
    expect(live.locator("path.point").first).to_be_visible()
    live.get_by_role("button", name="Cancel").click()
    expect(live).to_contain_text("Cancelled.")
    assert 0 < int(live.locator("td").nth(1).inner_text()) < 1000
    drawn = live.locator("td").nth(1).inner_text()
    live.get_by_role("button", name="Resume").click()
    expect(live.locator("td").nth(1)).not_to_have_text(drawn)
    live.get_by_role("button", name="Cancel").click()
    expect(live.locator(".legendtext").first).to_have_text(HOSTILE[:39] + "…")


def test_a_hostile_column_name_stays_text(page):
    part = page.locator(".the-columns")
    part.get_by_role("button", name="One group per column").click()
    part.get_by_role("button", name="Run the test").click()
    expect(part).to_contain_text(f"There is evidence that “{HOSTILE}” helps")
    expect(part.locator(".ytick text").first).to_have_text(HOSTILE[:23] + "…")
    assert part.locator("img, td b").count() == 0
    with page.expect_download() as download:
        part.get_by_role("button", name="Download CSV").click()
    assert pd.read_csv(download.value.path())["name"].tolist() == ["'" + HOSTILE, "b", "c"]


def test_dollar_signs_in_a_shown_result_are_no_formula(page):
    sentence = page.locator(".jp-RenderedHTML p", has_text="There is evidence that each of")
    expect(sentence).to_contain_text("“Price ($)” and “Tax ($)”", timeout=5000)


def test_uploads_are_refused_past_the_limit_and_arrive_whole_below_it(page, told, tmp_path):
    chooser = page.locator(".the-upload input")
    (tmp_path / "large.bin").write_bytes(bytes(33 * 2**20))
    chooser.set_input_files(tmp_path / "large.bin")
    expect(page.locator(".the-upload")).to_contain_text("large.bin is 33.0 MiB, and the limit is 32 MiB")

    content = np.random.default_rng(0).bytes(30 * 2**20)
    (tmp_path / "fits.bin").write_bytes(content)
    assert told("digest", lambda: chooser.set_input_files(tmp_path / "fits.bin")) == hashlib.sha256(content).hexdigest()


def test_a_broken_model_gives_its_reason_and_a_whole_one_then_works(page, two_squares):
    part = page.locator(".the-own")
    model, image = kc.data.example_path("paper.onnx").read_bytes(), io.BytesIO()
    np.save(image, two_squares)

    def upload(label, name, content):
        part.get_by_label(label).set_input_files(
            {"name": name, "mimeType": "application/octet-stream", "buffer": content}
        )

    upload("Choose a model", "<b>broken.onnx", model[:700])
    expect(part.get_by_test_id("error")).to_contain_text("<b>broken.onnx: ")
    expect(part.get_by_test_id("error")).to_contain_text("damaged")
    upload("Choose a model", "whole.onnx", model)
    upload("Choose an image", "scan.npy", image.getvalue())
    expect(part.locator(".dn-aside")).to_contain_text("there is evidence")
    expect(part.get_by_role("button", name="Randomized")).to_contain_class("mod-active")
    expect(part).to_contain_text("The cost:")
