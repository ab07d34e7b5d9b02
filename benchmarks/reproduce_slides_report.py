"""The tables and figures of reproduce_slides.py, with the slides' own figures beside ours."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import plotly.graph_objects as go
from common import table
from plotly.subplots import make_subplots
from relevance_common import rate
from relevance_contestants import MNIST_REGIONS

GROUPS = ("null", "overlapping", "middle", "distant")
TESTS = ("one-split", "two-split", "combined one-split", "combined two-split")
OURS = ("default", "combined default")
LABELS = {"default": "default, one split", "combined default": "**default**"}

# Type I error and three powers, for each of TESTS.
PUBLISHED = {
    "N = 2000": [
        (0.043, 0.25, 0.79, 0.85),
        (0.05, 0.11, 0.26, 0.31),
        (0.034, 0.26, 1, 0.95),
        (0.015, 0.09, 0.26, 0.29),
    ],
    "N = 6000": [(0.05, 0.61, 0.99, 1), (0.035, 0.18, 0.51, 0.58), (0.046, 0.86, 1, 1), (0.03, 0.1, 0.7, 0.65)],
    "B = 0.2": [(0.057, 0.24, 0.68, 0.78), (0.049, 0.06, 0.12, 0.14), (0.027, 0.27, 0.93, 0.93), (0.019, 0, 0, 0.03)],
    "B = 0.6": [(0.057, 0.97, 1, 1), (0.041, 0.37, 0.97, 0.98), (0.033, 1, 1, 1), (0.012, 0.45, 1, 1)],
}
PUBLISHED_PVALUES = {
    "MNIST": ["0.174, 0.329, 0.000", "0.959, 0.569, 0.000", "0.385, 1.000, 0.000", "0.544, 0.192, 0.000"],
    "X-rays": ["0.026, 0.995, 0.021", "0.212, 0.561, 0.065", "0.041, 0.635, 0.075", "0.053, 0.754, 0.084"],
}
PUBLISHED_COMPARISON = {
    "one-split": "0.003",
    "two-split": "0.018",
    "HRT": "0.840, 0.045, 0.064, 0.900, 0.158",
    "LOCO": "0.132, 0.791, 0.180, 0.435, 0.342",
    "PT": "0.010",
    "HPT": "0.001",
    "default": "",
}
PUBLISHED_PERTURBATION = {
    "unperturbed": (0.083, 0.109, 0.193),
    "one-split": (0.057, 0.053, 0.061),
    "two-split": (0.048, 0.051, 0.047),
    "default": None,
}


def _entry(results: dict[str, Any], setting: str, test: str) -> dict[str, Any]:
    return results.get(f"{setting}, {'default' if 'default' in test else 'adaptive'}", {"rejected": {}})


def _rates(entry: dict[str, Any], test: str, digits: int = 3) -> list[str]:
    """Type I error to so many digits, the three powers, and the numbers of runs behind each."""
    runs = [entry["rejected"].get(f"{test}/{group}", (0, 0))[1] for group in GROUPS[:2]]
    power = ", ".join(rate(entry, f"{test}/{group}", 2) for group in GROUPS[1:])
    return [rate(entry, f"{test}/null", digits), power, f"{runs[0]}, {runs[1]}"]


def _power_table(results: dict[str, Any], settings: list[str]) -> str:
    rows = []
    for setting in settings:
        published = dict(zip(TESTS, PUBLISHED[setting], strict=True))
        for test in TESTS + OURS:
            if f"{test}/null" in (entry := _entry(results, setting, test))["rejected"]:
                level, *power = published.get(test, (None,))
                theirs = [f"{level:.3f}", ", ".join(f"{p:.2f}" for p in power)] if power else ["", ""]
                rows.append([setting, LABELS.get(test, test), *theirs, *_rates(entry, test)])
    header = ["Setting", "Test", "Slides: type I", "Slides: power", "Type I", "Power", "Runs: null, alternative"]
    return table(header, rows)


def _variations(results: dict[str, Any], settings: list[str]) -> str:
    tests = ("one-split", "two-split", "default")
    rows = []
    for setting in settings:
        cells = [_rates(_entry(results, setting, test), test, 2) for test in tests]
        rows.append([setting, cells[0][2].split(",")[0], *(f"{level}; {power}" for level, power, _ in cells)])
    return table(["Change", "Runs", *(f"{LABELS.get(test, test)}: type I; power" for test in tests)], rows)


def _rules(results: dict[str, Any]) -> str:
    tests = ("one-split", "two-split", "default")
    rows = [
        [rule, *("; ".join(_rates(_entry(results, "N = 2000", test), f"{rule} {test}")[:2]) for test in tests)]
        for rule in ("hommel", "bonferroni", "first-quantile", "median", "cauchy", "harmonic", "geometric")
    ]
    return table(["Rule", *(f"{test}: type I; power" for test in tests)], rows)


def _comparison(results: dict[str, Any]) -> str:
    first, entry = results.get("comparison, first data set", {"pvalues": {}})["pvalues"], results.get("comparison", {})
    rows = []
    for test, published in PUBLISHED_COMPARISON.items():
        for features, names in (("1 to 3 together", ["1 to 3"]), ("each", list("12345"))):
            series = [f"{test}/{name}" for name in names]
            if series[0] in first:
                ours = ", ".join(f"{first[name]:.2g}" for name in series)
                rows.append([test, features, published, ours, ", ".join(rate(entry, name, 2) for name in series)])
    return table(["Test", "Features", "Slides: p", "p", f"Rejected in {entry.get('runs', 0)} runs"], rows)


def _perturbation(results: dict[str, Any]) -> str:
    entries = [results.get(f"perturbation, N = {n}", {}) for n in (2000, 6000, 10000)]
    rows = [
        [
            LABELS.get(test, test),
            ", ".join(map(str, published or ())),
            ", ".join(rate(e, f"{test}/null") for e in entries),
        ]
        for test, published in PUBLISHED_PERTURBATION.items()
    ]
    return table(["Test", "Slides", f"Ours ({', '.join(str(e.get('runs', 0)) for e in entries)} runs)"], rows)


def _real(results: dict[str, Any], key: str, regions: list[str]) -> str:
    rows = []
    for test, published in zip(TESTS + OURS, [*PUBLISHED_PVALUES[key], "", ""], strict=True):
        if entry := results.get(f"{key}, {'default' if test in OURS else 'theirs'}"):
            ours = ", ".join(f"{entry['pvalues'][f'{test}/{region}']:.2g}" for region in regions)
            rows.append([LABELS.get(test, test), published, ours, entry["cpu_seconds"] if "combined" in test else ""])
    return table(["Test", "Slides: p", f"p: {', '.join(regions)}", "CPU seconds"], rows)


def _figure(results: dict[str, Any]) -> go.Figure:
    settings = list(PUBLISHED)
    figure = make_subplots(2, 2, subplot_titles=settings, shared_yaxes=True)
    colours = ("#0072B2", "#E69F00", "#56B4E9", "#D55E00", "#009E73", "#000000")
    for position, setting in enumerate(settings):
        place = {"row": position // 2 + 1, "col": position % 2 + 1}
        for test, published, colour in zip(TESTS + OURS, [*PUBLISHED[setting], None, None], colours, strict=True):
            counts = [_entry(results, setting, test)["rejected"].get(f"{test}/{group}") for group in GROUPS]
            ours = [count[0] / count[1] for count in counts] if all(counts) else None
            for values, name, dash in ((ours, test, "solid"), (published, f"{test} (slides)", "dot")):
                if values:
                    line = {"color": colour, "dash": dash}
                    figure.add_scatter(
                        x=GROUPS, y=values, name=name, line=line, legendgroup=name, showlegend=position == 0, **place
                    )
    return figure.update_layout(title="Share rejected at α = 0.05", template="plotly_white")


def write_report(results: dict[str, Any], variations: list[str], lungs: list[str], folder: Path) -> None:
    """Write tables.md and figures.html."""
    sections = {
        "Six tests on a linear model": _comparison(results),
        "Table 1": _power_table(results, ["N = 2000", "N = 6000"]),
        "Table 2": _power_table(results, ["B = 0.2", "B = 0.6"]),
        "Examples 3 to 5": _variations(results, variations),
        "Example 6": _rules(results),
        "Table 3": _perturbation(results),
        "MNIST": _real(results, "MNIST", list(MNIST_REGIONS)),
        "Chest X-rays": _real(results, "X-rays", lungs),
    }
    folder.mkdir(parents=True, exist_ok=True)
    text = "".join(f"## {title}\n\n{body}\n\n" for title, body in sections.items())
    (folder / "tables.md").write_text(text, encoding="utf-8")
    _figure(results).write_html(folder / "figures.html")
    print(f"Wrote tables.md and figures.html to {folder}")
