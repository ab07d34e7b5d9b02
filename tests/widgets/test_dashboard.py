"""``dnninf dashboard``, through a browser and through plain HTTP, on a server that the test starts."""

import io
import urllib.error
import urllib.request

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

import kernel_core as kc
from tests.widgets.browsing import drag, serving, shown_mask, until, visiting, write_notebook

expect.set_options(timeout=90_000)

NO_PATIENCE = """
globalThis.deadlinesMissed = 0;
AbortSignal.timeout = () => {
  const deadline = new AbortController();
  queueMicrotask(() => deadline.abort(deadlinesMissed++));
  return deadline.signal;
};
"""
"""Makes every widget's script miss anywidget's deadline, as on a page that is busy for seconds."""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("dashboard"), "dashboard") as running:
        yield running


def fetch(url, method="GET"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, method=method)) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def kernel_of(page, server):
    identity = page.evaluate("JSON.parse(document.getElementById('jupyter-config-data').textContent).kernelId")
    return next(kernel for kernel in server.kernels() if identity in " ".join(kernel.cmdline()))


def test_each_tab_works_on_its_example(browser, server):
    with visiting(browser, server.url) as page:
        pvalues = page.get_by_test_id("pvalue")
        expect(page.locator(".dn-aside")).to_contain_text("95% interval")
        selective, naive = (float(pvalues.nth(index).inner_text()) for index in (0, 1))
        assert naive < 0.05 < selective
        assert page.locator(".dn-below tr", has_text="Stands out").count() == 3
        assert not any("tensorflow" in part.path for part in kernel_of(page, server).memory_maps())

        expect(page.get_by_test_id("moved-caption")).to_contain_text("Same mask")
        before = shown_mask(page.get_by_test_id("moved-mask"))
        drag(page, page.get_by_test_id("line"), (0.8, 0.5), (0.1, 0.5))
        expect(page.get_by_test_id("moved-caption")).to_contain_text("left")
        assert (shown_mask(page.get_by_test_id("moved-mask")) != before).any()

        page.get_by_role("tab", name="Which features matter?").click()
        expect(page.get_by_test_id("paint")).to_be_visible()
        for source in ("Penguins", "Digits", "Penguins"):  # faster than the page can draw them
            page.get_by_role("button", name=source).click()
        expect(page.get_by_test_id("paint").locator("visible=true")).to_have_count(0)
        expect(page.get_by_role("button", name="bill_depth_mm")).to_be_visible()
        page.get_by_role("button", name="Run the test").click()
        expect(page.locator("body")).to_contain_text("“Flipper”")

        page.get_by_role("button", name="Your own").click()
        expect(page.get_by_text("Choose a table, or a zip")).to_be_visible()
        page.get_by_label("Choose a table").set_input_files(kc.data.example_path("penguins.csv"))
        page.get_by_label("Column to predict").select_option(label="species")
        expect(page.get_by_role("button", name="body_mass_g")).to_be_visible()

        page.get_by_role("tab", name="Can I trust these p-values?").click()
        expect(page.get_by_role("row", name="naive 9").or_(page.get_by_role("row", name="naive 100"))).to_be_visible()

        ink = "getComputedStyle(document.querySelector('.dn-dashboard')).color"
        light = page.evaluate(ink)
        page.get_by_role("button", name="Dark theme").click()
        page.wait_for_function(f"light => {ink} !== light", arg=light)
        assert page.evaluate("document.documentElement.scrollWidth") <= 1024
        assert page.problems == []


def test_widgets_that_load_late_still_follow_the_kernel(browser, server):
    with visiting(browser, "about:blank") as page:
        page.add_init_script(NO_PATIENCE)
        page.goto(server.url)
        expect(page.get_by_test_id("moved-caption")).to_contain_text("Same mask")
        assert page.evaluate("deadlinesMissed") > 0
        expect(page.locator(".dn-status[aria-busy=true]")).to_have_count(0)
        drag(page, page.get_by_test_id("line"), (0.8, 0.5), (0.1, 0.5))
        expect(page.get_by_test_id("moved-caption")).to_contain_text("left")
        assert page.problems == []


def test_visitors_see_only_their_own_data_and_take_their_kernels_with_them(browser, server):
    with visiting(browser, server.url) as first, visiting(browser, server.url) as second:
        image = io.BytesIO()
        np.save(image, np.random.default_rng(0).normal(30, 10, (40, 40)))
        first.get_by_role("button", name="Your own").click()
        first.get_by_label("Choose an image").set_input_files(
            {"name": "private.npy", "mimeType": "application/octet-stream", "buffer": image.getvalue()}
        )
        expect(first.locator("body")).to_contain_text("private.npy")
        expect(second.locator(".dn-aside")).to_contain_text("Selective p-value")
        assert "private.npy" not in second.content()

        leaving, vanishing = kernel_of(first, server), kernel_of(second, server)
        assert leaving.pid != vanishing.pid
        first.goto("about:blank")
        psutil.wait_procs([leaving], 10)  # less than the grace for a page that says no goodbye
        assert not leaving.is_running()
        assert vanishing.is_running()
        second.evaluate("navigator.sendBeacon = () => true")
    until(lambda: not vanishing.is_running())


def test_a_visitor_runs_no_code(browser, server):
    with visiting(browser, server.url) as page:
        expect(page.get_by_test_id("line")).to_be_visible()
        answered = page.evaluate(
            """() => new Promise((resolve) => {
                const { kernelId } = JSON.parse(document.getElementById("jupyter-config-data").textContent);
                const socket = new WebSocket(`ws://${location.host}/api/kernels/${kernelId}/channels`), answered = [];
                socket.onopen = () => ["execute_request", "history_request", "kernel_info_request"].forEach((type) => {
                    const header = { msg_id: type, msg_type: type, session: "test", username: "", version: "5.3" };
                    const content = { code: "1", silent: false, output: false, raw: true, hist_access_type: "tail" };
                    socket.send(JSON.stringify({ channel: "shell", header, parent_header: {}, metadata: {}, content }));
                });
                socket.onmessage = ({ data }) => {
                    const { channel, parent_header: asked } = typeof data === "string" ? JSON.parse(data) : {};
                    if (channel === "shell") answered.push(asked.msg_id);
                    if (answered.includes("kernel_info_request")) resolve(answered);
                };
            })"""
        )
        assert answered == ["kernel_info_request"]


def test_a_page_whose_kernel_died_says_so(browser, server):
    with visiting(browser, server.url) as page:
        expect(page.get_by_test_id("line")).to_be_visible()
        kernel_of(page, server).kill()
        expect(page.get_by_text("Reload it to start again")).to_be_visible()


@pytest.mark.parametrize(
    "path", ["/", "/?token=wrong", "/voila/static/voila.js", "/login", "/api/kernels", "/dashboard.ipynb"]
)
def test_nothing_is_served_without_the_token(server, path):
    status, body = fetch(server.base + path)
    assert status == 403
    assert b"needs its token" in body


def test_scripts_travel_compressed(server):
    request = urllib.request.Request(
        f"{server.base}/voila/static/voila.js?token={server.token}", headers={"Accept-Encoding": "gzip"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        assert response.headers["Content-Encoding"] == "gzip"


def test_it_listens_on_loopback_alone(server):
    listening = [each.laddr.ip for each in server.process.net_connections() if each.status == psutil.CONN_LISTEN]
    assert set(listening) == {"127.0.0.1"}


def test_a_published_notebook_gives_away_no_file_and_no_source_and_turns_away_a_crowd(tmp_path):
    write_notebook(tmp_path / "mine.ipynb", "password = 'in the source'\nprint('on the ' + 'page')")
    (tmp_path / "scan.png").write_bytes(b"private")
    with serving(tmp_path, "dashboard", "mine.ipynb", "--max-visitors", 1) as server:
        for path in (
            "/scan.png",
            "/voila/files/scan.png",
            "/voila/files/mine.ipynb",
            "/voila/api/contents/",
            "/voila/tree",
        ):
            assert fetch(f"{server.base}{path}?token={server.token}")[0] == 404
        status, body = fetch(server.url)
        assert status == 200
        assert b"on the page" in body
        assert b"in the source" not in body
        assert fetch(server.url) == (503, b"This dashboard is full. Try again when someone has left.")
        kernels = server.kernels()
    assert len(kernels) == 1
    assert not psutil.wait_procs(kernels, 10)[1]
