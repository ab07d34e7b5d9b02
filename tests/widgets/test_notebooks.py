import re

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import dnninf_widgets as dw
from dnninf_widgets.dashboards.cli import copy_lessons, main, notebooks_folder
from tests.widgets.browsing import ROOT

NOTEBOOKS = sorted(notebooks_folder().glob("*.ipynb"))
LESSONS = [path for path in NOTEBOOKS if path.name != "dashboard.ipynb"]

# Widgets work in the background and show their errors on the page, so a cell that ends well proves little.
WAIT_FOR_WIDGETS = """
from ipywidgets.widgets.widget import _instances
from dnninf_widgets.widgets.panel import Panel
panels = [widget for widget in _instances.values() if isinstance(widget, Panel)]
assert panels and all(panel.wait() for panel in panels)
"""


def run(path, folder, monkeypatch, last=""):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(WAIT_FOR_WIDGETS + last))
    NotebookClient(notebook, store_widget_state=False, resources={"metadata": {"path": folder}}).execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs(path, tmp_path, monkeypatch):
    claims = {"5": "assert explorer.result.pvalues.idxmin() == 'Loop' and explorer.result['Loop'].holm_pvalue < 0.001"}
    outputs = run(path, tmp_path, monkeypatch, claims.get(path.name[0], ""))
    assert any("application/vnd.jupyter.widget-view+json" in output.get("data", ()) for output in outputs)
    if path.name[0] in "167":  # these show a result, which must keep its picture in the saved notebook
        assert any(
            re.search("<table.*<img src=.data:", output.get("data", {}).get("text/html", "")) for output in outputs
        )


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_lesson_has_aims_and_hidden_answers_and_no_saved_state(path):
    notebook = nbformat.read(path, as_version=4)
    assert "By the end you can" in notebook.cells[0].source
    assert notebook.cells[-1].source.count("<summary>Answer</summary>") >= 3
    assert "widgets" not in notebook.metadata
    assert not any(cell.get("outputs") for cell in notebook.cells)


def test_lessons_are_copied_once_and_never_overwritten(tmp_path):
    folder = tmp_path / "my class" / "lessons"
    main(["lab", str(folder), "--copy-only"])
    assert [path.name for path in sorted(folder.iterdir())] == [path.name for path in LESSONS]
    assert len(LESSONS) == 7

    (folder / LESSONS[0].name).write_text("my notes")
    (folder / LESSONS[1].name).unlink()
    assert copy_lessons(folder) == [LESSONS[1].name]
    assert (folder / LESSONS[0].name).read_text() == "my notes"


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["dashboard", "."], "not a notebook file"),
        (["dashboard", "missing.ipynb"], "not a notebook file"),
        (["dashboard", "broken.ipynb"], "cannot be read as a notebook"),
        (["lab", "broken.ipynb"], "File exists"),
    ],
)
def test_the_command_explains_what_it_cannot_use(arguments, reason, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.ipynb").write_text("{")
    with pytest.raises(SystemExit, match=reason):
        main(arguments)


def test_the_xray_part_opens_the_real_file(shared_data, monkeypatch):
    monkeypatch.chdir(shared_data / "test-only")
    shown = []
    monkeypatch.setattr("IPython.display.display", shown.append)
    cells = [cell.source for cell in nbformat.read(LESSONS[4], as_version=4).cells if cell.cell_type == "code"]
    exec(cells[-1], {"np": np, "dw": dw})
    assert list(shown[0].regions) == ["Right lung", "Left lung", "Corner"]
    assert shown[0].session.result.n_rows == 4708
