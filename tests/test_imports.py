"""Imports go one way: files, then inference, then figures, widgets and dashboards."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "kernel_core.network": set(),
    "kernel_core.data": {"kernel_core.network"},
    "kernel_core.selective": {"kernel_core.network"},
    "kernel_core.relevance": set(),
    "kernel_core.studies": {f"kernel_core.{name}" for name in ("data", "network", "selective", "relevance")},
    "dnninf_widgets.figures": set(),
    "dnninf_widgets.widgets": {"dnninf_widgets.figures"},
    "dnninf_widgets.dashboards": {"dnninf_widgets.figures", "dnninf_widgets.widgets"},
}
DRAWING = {"dnninf_widgets", "plotly", "ipywidgets", "anywidget", "traitlets", "IPython", "jupyterlab", "voila"}
STATISTICS = ("scipy.stats", "scipy.special", "sklearn", "numba", "tensorflow", "keras")


def imports(package):
    """(file, imported name) for every import in a package, those inside functions too."""
    files = sorted(ROOT.joinpath(*package.split(".")).rglob("*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((file.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parent = file.relative_to(ROOT).parts[: -node.level] if node.level else ()
                base = ".".join([*parent, *filter(None, [node.module])])
                yield from ((file.name, f"{base}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_a_package_imports_only_those_before_it(package):
    siblings = {other for other in MAY_IMPORT if other.split(".")[0] == package.split(".")[0]}
    barred = siblings - MAY_IMPORT[package] - {package}
    assert not [(file, name) for file, name in imports(package) if ".".join(name.split(".")[:2]) in barred]


def test_the_core_draws_nothing():
    assert not [(file, name) for file, name in imports("kernel_core") if name.split(".")[0] in DRAWING]


def test_the_widgets_compute_no_statistics():
    assert not [(file, name) for file, name in imports("dnninf_widgets") if name.startswith(STATISTICS)]


def test_selective_inference_loads_nothing_heavy():
    script = (
        "import sys, numpy as np, kernel_core as kc;"
        "image = np.random.default_rng(0).normal(size=(8, 8));"
        "kc.selective_test('tests/reference/models/paper.keras', image, sigma=1);"
        "print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert not {"tensorflow", "keras", "pandas", "sklearn", "plotly", "onnx"} & set(loaded.split())
