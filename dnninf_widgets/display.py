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

    # Jupyter would take what lies between two dollar signs, as in users' column names, for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{result_html(result)}</div>'


def register_formatters() -> None:
    """Tell a running IPython how to show each result. Classes go by name, so that nothing is imported yet."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is not None:
        for name, module in _RESULTS.items():
            shell.display_formatter.formatters["text/html"].for_type_by_name(module, name, _html)
