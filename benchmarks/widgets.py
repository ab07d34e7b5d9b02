"""Time the widgets and the dashboard in Chromium, as a visitor meets them.

    python benchmarks/widgets.py [explore] [dashboard] [crowd] [lessons]

Times run from the page's own event to the change on the page. Results go to benchmarks/results/widgets.json.
"""

import base64
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from common import record

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.widgets.browsing import ROOT, chromium, drag, serving, until, visiting, write_notebook

NOTEBOOK = f"""
import ipywidgets as widgets, numpy as np
import dnninf_widgets as dw, kernel_core as kc

paper = kc.data.example_network("paper")
unet = kc.load_network({str(ROOT / "tests/reference/models/unet.onnx")!r})
disc = lambda side: kc.studies.Images(side, signal=1.5, object="disc", radius=6)(side)
rng = np.random.default_rng(0)
parts = dict(
    paper128=dw.HomotopyExplorer(paper, disc(128), sigma=1.0).wait(),
    unet128=dw.HomotopyExplorer(unet, disc(128), sigma=1.0).wait(),
    paper404=dw.HomotopyExplorer(paper, disc(404), sigma=1.0).wait(),
    paper64=dw.HomotopyExplorer(paper, disc(64), sigma=1.0).wait(),
    paper204=dw.HomotopyExplorer(paper, disc(204), sigma=1.0).wait(),
    slow=dw.HomotopyExplorer(unet, disc(512), sigma=1.0, randomize=0.5, rtol=0).wait(),
    paint256=dw.RegionSelector(rng.random((256, 256))),
    paint810=dw.RegionSelector(rng.random((810, 810))),
    qq10000=dw.QQPlot({{name: rng.random(10_000) for name in "abc"}}),
    qq100000=dw.QQPlot({{name: rng.random(100_000) for name in "abc"}}),
    upload=dw.Upload(),
)
widgets.VBox([part.add_class("the-" + name) for name, part in parts.items()])
"""
STOPWATCH = """(node, [event, text]) => {
    const late = new Promise((_, reject) => setTimeout(reject, 40000, `never saw ${text}: ${node.innerText}`));
    late.catch(() => {});
    const seen = new Promise((resolve) => document.addEventListener(event, () => {
        const start = performance.now(), before = node.textContent;
        const observer = new MutationObserver(() => {
            if (text ? !node.textContent.includes(text) : node.textContent === before) return;
            observer.disconnect();
            requestAnimationFrame(() => resolve((performance.now() - start) / 1000));
        });
        observer.observe(node, { childList: true, subtree: true, characterData: true });
    }, { capture: true, once: true }));
    window.took = Promise.race([seen, late]);
}"""
COUNT_FRAMES = """node => {
    window.drawn = 0;
    window.counter?.disconnect();
    (window.counter = new MutationObserver(() => window.drawn++)).observe(node, { attributeFilter: ["data-z"] });
}"""


def seconds(watched, event, action, text=""):
    """From an event that `action` causes until `watched` holds the text, or any new text."""
    watched.evaluate(STOPWATCH, [event, text])
    action()
    return watched.page.evaluate("window.took")


def spread(values):
    return {"median": round(statistics.median(values), 3), "most": round(max(values), 3), "runs": len(values)}


def cancelling(part, start):
    times = []
    for pause in (600, 1100, 1700):
        start()
        part.page.wait_for_timeout(pause)
        times.append(seconds(part, "click", part.get_by_role("button", name="Cancel").click, "Cancelled."))
    return spread(times)


def explore(browser, folder):
    write_notebook(folder / "explore.ipynb", NOTEBOOK)
    found = {}
    with serving(folder, "dashboard", "explore.ipynb") as server, visiting(browser, server.url, height=900) as page:
        page.wait_for_selector(".the-qq100000 .main-svg")
        for name in ("paper128", "unet128", "paper404"):
            part, rates = page.locator(f".the-{name}"), []
            for _ in range(3):
                part.locator("[data-z]").evaluate(COUNT_FRAMES)
                start = time.perf_counter()
                drag(page, part.get_by_test_id("line"), (0.9, 0.5), (0.1, 0.5), steps=120)
                rates.append(page.evaluate("window.drawn") / (time.perf_counter() - start))
            found[f"frames a second while dragging, {name}"] = {"median": round(statistics.median(rates)), "runs": 3}

        for name in ("paper64", "paper204"):
            part, times = page.locator(f".the-{name}"), []
            part.get_by_role("button", name="Observed").scroll_into_view_if_needed()
            part.locator(".noUi-handle").focus()
            for _ in range(20):
                times.append(seconds(part.locator(".dn-aside"), "keydown", lambda: page.keyboard.press("ArrowRight")))
                page.wait_for_timeout(300)  # the walk along the line is still running when the next change comes
            found[f"threshold to p-value, {name}"] = spread(times)
            zoom = part.get_by_role("button", name="Zoom in")
            found[f"zoom, {name}"] = spread(
                [seconds(part.get_by_test_id("plot"), "click", zoom.click) for _ in range(5)]
            )

        slow = page.locator(".the-slow")
        slow.get_by_role("button", name="Exact").click()
        found["cancel a search, unet512"] = cancelling(slow, lambda: slow.locator(".noUi-handle").press("ArrowRight"))

        for name in ("paint256", "paint810"):
            part = page.locator(f".the-{name}")
            part.get_by_role("button", name="Brush").click()
            start = time.perf_counter()
            drag(page, part.get_by_test_id("paint"), (0.1, 0.1), (0.9, 0.5), (0.1, 0.9), steps=60)
            found[f"frames a second while painting, {name}"] = {
                "median": round(120 / (time.perf_counter() - start)),
                "runs": 1,
            }

        for name in ("qq10000", "qq100000"):
            part = page.locator(f".the-{name}")
            views = [part.get_by_role("button", name=view) for view in ("log", "Histogram", "QQ-plot") * 2]
            found[f"change of view, {name}"] = spread(
                [seconds(part.get_by_test_id("plot"), "click", view.click) for view in views]
            )

        for size in (30, 300):
            (file := folder / f"{size}.bin").write_bytes(np.random.default_rng(0).bytes(size * 10**6))
            part = page.locator(".the-upload")
            took = seconds(part, "change", lambda: part.locator("input").set_input_files(file), f"{size}.0 MB")  # noqa: B023
            found[f"upload, {size} MB"] = spread([took])
        assert not page.problems, page.problems
    return found


def first_visit(browser, server):
    """Seconds to the first p-value and to the finished plot, and all megabytes received, with an empty cache."""
    with visiting(browser, "about:blank", height=900) as page:
        sizes = []
        network = page.context.new_cdp_session(page)
        network.send("Network.enable")
        network.on("Network.loadingFinished", lambda event: sizes.append(event["encodedDataLength"]))
        network.on(
            "Network.webSocketFrameReceived",
            lambda event: sizes.append(len(base64.b64decode(event["response"]["payloadData"]))),
        )
        page.goto(server.url, wait_until="commit")
        times = [
            page.wait_for_function(
                f"document.querySelector('{what}')?.checkVisibility() && performance.now()"
            ).json_value()
            for what in ("[data-testid=pvalue]", ".main-svg")
        ]
        page.wait_for_timeout(500)
        assert not any("tensorflow" in part.path for kernel in server.kernels() for part in kernel.memory_maps())
        page.goto("about:blank")
        return times[0] / 1000, times[1] / 1000, sum(sizes) / 1e6


def settle(server):
    """Wait until the kernel for the next visitor is ready."""
    time.sleep(2)
    until(lambda: server.kernels() and all(kernel.cpu_percent(0.5) < 5 for kernel in server.kernels()))


def dashboard(browser, folder):
    with serving(folder, "dashboard") as server:
        visits = [(settle(server), first_visit(browser, server))[1] for _ in range(5)]
        names = ("first p-value", "first plot", "megabytes received")
        found = {name: spread(values) for name, values in zip(names, zip(*visits, strict=True), strict=True)}
        with visiting(browser, server.url, height=900) as page:
            page.wait_for_selector(".main-svg")
            settle(server)
            body, run = page.locator("body"), page.get_by_role("button", name="Run the test")
            tab = page.get_by_role("tab", name="Which features matter?")
            found["open the second tab"] = spread([seconds(body, "pointerdown", tab.click, "Run the test")])
            found["MNIST test"] = spread([seconds(body, "click", run.click, "helps to predict the outcome")])
            page.get_by_test_id("paint").press("t")
            page.get_by_role("button", name="One region per tile").click()
            found["cancel a fit, MNIST"] = cancelling(page.locator(".dn-columns"), run.click)

            page.get_by_role("tab", name="Can I trust these p-values?").click()
            draw = page.get_by_role("button", name="Draw 1,000")
            found["cancel a study"] = cancelling(
                page.locator(".dn-panel", has=draw).last, lambda: draw.click(click_count=9)
            )
    return found


def crowd(browser, folder, visitors=10):
    def megabytes(server):
        return round(sum(process.memory_full_info().pss for process in [server.process, *server.kernels()]) / 1e6)

    with serving(folder, "dashboard") as server:
        settle(server)
        found = {"megabytes with no visitor": megabytes(server)}
        with ExitStack() as open_pages:
            start = time.perf_counter()
            pages = [open_pages.enter_context(visiting(browser, "about:blank", height=900)) for _ in range(visitors)]
            for page in pages:
                page.goto(server.url, wait_until="commit")
            for page in pages:
                page.wait_for_selector("[data-testid=pvalue]")
            found[f"seconds until all {visitors} have a p-value"] = round(time.perf_counter() - start, 1)

            for number, page in enumerate(pages):
                np.save(
                    file := folder / f"visitor-{number}.npy", np.random.default_rng(number).normal(30, 10, (64, 64))
                )
                page.get_by_role("button", name="Your own").click()
                page.get_by_label("Choose an image").set_input_files(file)
            for number, page in enumerate(pages):
                page.wait_for_selector(f"[data-testid=code]:has-text('visitor-{number}.npy')", state="attached")
                assert [other for other in range(visitors) if f"visitor-{other}.npy" in page.content()] == [number]
            found[f"megabytes with {visitors} visitors"] = megabytes(server)
            assert not any(page.problems for page in pages), [page.problems for page in pages]
        start = time.perf_counter()
        until(lambda: len(server.kernels()) == 1)
        found["seconds until their kernels end, with no goodbye"] = round(time.perf_counter() - start, 1)
        found["megabytes after they left"] = megabytes(server)
    return found


def lessons(browser, folder):
    """Seconds from opening each lesson under Voila until every widget in it has finished its work."""
    found = {}
    for lesson in sorted((ROOT / "notebooks").glob("[0-9]*.ipynb")):
        with serving(folder, "dashboard", lesson) as server:
            start = time.perf_counter()
            with visiting(browser, server.url) as page:
                page.wait_for_selector(".dn-panel .main-svg")
                page.wait_for_function("!document.querySelector('.dn-status[aria-busy=true]')")
                found[lesson.stem] = round(time.perf_counter() - start, 1)
                assert not page.problems, page.problems
                assert not page.locator("[data-testid=error]:visible").count()
    return found


def main():
    parts = {part.__name__: part for part in (explore, dashboard, crowd, lessons)}
    with chromium() as browser:
        for name in sys.argv[1:] or parts:
            with tempfile.TemporaryDirectory() as folder:
                record("widgets", name, parts[name](browser, Path(folder)))


if __name__ == "__main__":
    main()
