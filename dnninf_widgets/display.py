"""Make the results of `kernel_core` show themselves in a notebook, which that package knows nothing about."""

from __future__ import annotations

import sys

_RESULTS = {
    "SelectiveResult": "kernel_core.selective.result",
    "ComponentResults": "kernel_core.selective.components",
    "HomotopyPath": "kernel_core.selective.path",
    "RelevanceResult": "kernel_core.relevance.result",
    "StudyResult": "kernel_core.studies.result",
}


def _html(result: object) -> str:
    from .figures.results import result_html

    return str(result_html(result))


def register_formatters() -> None:
    """Tell a running IPython how to show each result. Classes go by name, so that nothing is imported yet."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is not None:
        for name, module in _RESULTS.items():
            shell.display_formatter.formatters["text/html"].for_type_by_name(module, name, _html)
