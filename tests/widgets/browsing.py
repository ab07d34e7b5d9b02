"""Servers and a browser, for the tests and for the benchmarks."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import nbformat
import numpy as np
import psutil

ROOT = Path(__file__).resolve().parents[2]
_QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_QUIET)
        yield browser
        browser.close()


def until(condition, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


@dataclass
class Server:
    url: str
    process: psutil.Process
    log: Path

    @property
    def base(self):
        return re.match(r"http://[^/]+", self.url)[0]

    @property
    def token(self):
        return self.url.partition("token=")[2]

    def kernels(self):
        found = []
        for child in self.process.children():
            try:
                found += [child] if "ipykernel_launcher" in child.cmdline() else []
            except psutil.Error:
                continue
        return found


@contextmanager
def serving(folder, *arguments, command=(sys.executable, "-m", "dnninf_widgets")):
    """Run ``dnninf ARGUMENTS`` in a folder, with Jupyter's settings kept there too."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    private = {f"JUPYTER_{name}_DIR": str(folder / ".jupyter" / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    settings = folder / ".jupyter" / "CONFIG" / "lab" / "user-settings" / "@jupyterlab" / "apputils-extension"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false", "checkForUpdates": false}')
    log = folder / f".server-{port}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, *map(str, arguments), "--port", str(port), "--no-browser"],
            cwd=folder,
            env=os.environ | private | ({"PYTHONPATH": str(ROOT)} if command[0] == sys.executable else {}),
            stdout=output,
            stderr=output,
        )
    try:

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"http://127\.0\.0\.1:\d+/\S*token=\w+", log.read_text())

        yield Server(until(address)[0], psutil.Process(process.pid), log)
    finally:
        process.terminate()
        process.wait(30)


@contextmanager
def visiting(browser, url, width=1024, height=1400, **options):
    """A page in a fresh profile. ``page.problems`` gathers console errors, and requests to any other host."""
    context = browser.new_context(viewport={"width": width, "height": height}, **options)
    context.set_default_timeout(90_000)
    page = context.new_page()
    page.problems = []
    local = ("http://127.0.0.1:", "data:", "blob:")

    def note(error):
        if "[anywidget] Failed to initialize model" not in error:  # a slow start, which shared.js recovers from
            page.problems.append(error)

    page.on("console", lambda said: said.type == "error" and note(f"{said.text} {said.location['url']}"))
    page.on("pageerror", lambda error: note(f"{error} {error.stack}"))
    page.on("request", lambda request: request.url.startswith(local) or page.problems.append(request.url))
    try:
        page.goto(url)
        yield page
    finally:
        context.close()


def write_notebook(path, *cells):
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)


def run_all_cells(page):
    """In JupyterLab, with a notebook open."""
    page.wait_for_selector(".jp-Notebook-ExecutionIndicator[data-status='idle']")
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu-itemLabel", has_text=re.compile("^Run All Cells$")).click()


def point_in(locator, x, y):
    """Page coordinates of a point given as shares of an element's width and height."""
    box = locator.bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def drag(page, locator, *points, steps=4):
    locator.scroll_into_view_if_needed()
    page.mouse.move(*point_in(locator, *points[0]))
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*point_in(locator, *point), steps=steps)
    page.mouse.up()


def shown_mask(locator):
    """The pixels that a pane shows as marked: all that are tinted, but for those in the colour for having left."""
    height, width, data = locator.evaluate(
        "c => [c.height, c.width, Array.from(c.getContext('2d').getImageData(0, 0, c.width, c.height).data)]"
    )
    pixels = np.array(data).reshape(height, width, 4)
    return (pixels[..., 3] > 0) & (pixels[..., :3] != (0xCC, 0x79, 0xA7)).any(axis=-1)
