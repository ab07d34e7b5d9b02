"""The kernel's time and memory for each widget action, on an input of usual size and on one ten times as large.

    python benchmarks/widgets_scaling.py

Each time is the median of three runs; memory is the peak that tracemalloc sees in a fourth. Tests are timed elsewhere,
so the actions here start from finished results. The table goes to benchmarks/results/widgets_scaling.csv.
"""

import statistics
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

import dnninf_widgets as dw
import kernel_core as kc
from dnninf_widgets.figures.results import result_html
from dnninf_widgets.figures.selective import blobs_html, first_pixel
from dnninf_widgets.widgets.mask_editor import encode


def ask(widget, kind, **content):
    """Answer a request from the page, and wait for the answer."""
    getattr(widget, f"_answer_{kind}")(content, [])
    if kind == "frame":
        widget._frames.submit(int).result()


def selective_actions(factor):
    side = 2 * round(90 * factor**0.5)
    image = kc.studies.Images(side, signal=1.2, object="disc", radius=side / 9)(11)
    paper, size = kc.data.example_network("paper"), f"{side}×{side}"
    whole = dw.HomotopyExplorer(paper, image, sigma=1.0).wait()
    view, result = whole._view, whole.result
    blobs = kc.component_tests(lambda x: x, image, sigma=1.0, region=kc.Threshold(2.8), randomize=0.5, rng=0)
    each = dw.HomotopyExplorer(lambda x: x, image, sigma=1.0, region=kc.Threshold(2.8), rng=0, blobs=True).wait()
    view._on_click = lambda at: None
    yield "HomotopyExplorer: show a result", size, lambda: (view.clear(), view.show(result, result.mask))
    yield "HomotopyExplorer: a frame", size, lambda: ask(view, "frame", z=0.0)
    yield "HomotopyExplorer: find the clicked pixel", size, lambda: ask(view, "click", x=0.5, y=0.5)
    view.change(path=whole.path)
    yield "HomotopyExplorer: zoom", size, lambda: ask(view, "window", low=0.0, high=2.0)
    yield "HomotopyExplorer: table of blobs", f"{len(blobs)} blobs", lambda: blobs_html(blobs, blobs[0])
    at = first_pixel(blobs[0])
    yield "HomotopyExplorer: choose a blob", f"{len(blobs)} blobs", lambda: (each.select(at), each.wait())
    yield "HomotopyExplorer: CSV", f"{len(blobs)} blobs", lambda: kc.data.csv_text(each.blobs.to_frame())
    yield "Show a SelectiveResult", size, lambda: result_html(result)
    yield "Show ComponentResults", f"{len(blobs)} blobs", lambda: result_html(blobs)
    yield "plot of a SelectiveResult", size, lambda: dw.plot(result)


def selector_actions(factor):
    rng, side = np.random.default_rng(1), round(300 * factor**0.5)
    stack, labels = rng.integers(0, 256, (3000 * factor, 40, 40), np.uint8), rng.integers(0, 3, 3000 * factor)
    yield "RegionSelector: open a stack", f"{len(stack)} images", lambda: dw.RegionSelector(stack, labels)
    image, size = rng.random((side, side, 3)), f"{side}×{side}"
    yield "RegionSelector: open an image", size, lambda: dw.RegionSelector(image)
    selector, tiles = dw.RegionSelector(image), kc.relevance.grid((side, side), 6)
    yield "RegionSelector: set 36 regions", size, lambda: (selector.regions.clear(), selector.regions.update(tiles))
    layers = [{"name": name, "runs": encode(mask)} for name, mask in tiles.items()]

    def stroke():
        layers[0] = {"name": "stroke", "runs": np.array([0, rng.integers(1, side)], "<u4").tobytes()}
        selector.set_state({"_layers": list(layers)})

    yield "RegionSelector: a stroke among 36", size, stroke
    names = [f"gene {index}" for index in range(2000 * factor)]
    yield "ColumnPicker: open", f"{len(names)} columns", lambda: dw.ColumnPicker(names, regions={"some": names[::2]})


def relevance_actions(factor):
    rng, count = np.random.default_rng(2), 6 * factor
    X = pd.DataFrame(rng.normal(size=(700 * factor, count))).add_prefix("x")
    y, groups = X["x0"] + rng.normal(size=len(X)), {name: [name] for name in X}
    size = f"{len(X)}×{count}"
    yield "RelevanceExplorer: open", size, lambda: dw.RelevanceExplorer("linear", X, y, regions=groups)
    explorer = dw.RelevanceExplorer("linear", X, y, regions=groups, n_splits=1).run().wait()
    yield "RelevanceExplorer: redraw", f"{count} groups", explorer._redraw
    yield "Show a RelevanceResult", f"{count} groups", lambda: result_html(explorer.result)


def qq_actions(factor):
    series = {name: np.random.default_rng(3).random(30_000 * factor) for name in "abc"}
    plot, size = dw.QQPlot({}), f"3 × {30_000 * factor}"
    yield "QQPlot: new p-values", size, lambda: setattr(plot, "pvalues", series)
    yield "QQPlot: CSV", size, lambda: kc.data.csv_text(plot.to_frame())


def measure(action):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return round(1000 * statistics.median(times), 1), round(peak / 1e6, 1)


def main():
    rows = {}
    for actions in (selective_actions, selector_actions, relevance_actions, qq_actions):
        for factor, prefix in ((1, "usual"), (10, "large")):
            for name, size, action in actions(factor):
                figures = zip((prefix, f"{prefix}_ms", f"{prefix}_mb"), (size, *measure(action)), strict=True)
                rows.setdefault(name, {}).update(figures)
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("action")
    table.to_csv(Path(__file__).parent / "results" / "widgets_scaling.csv")
    print(table.to_string())


if __name__ == "__main__":
    main()
