"""What every benchmark shares: the results files, and Markdown tables."""

from __future__ import annotations

import fcntl
import json
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


def read(name: str) -> dict[str, Any]:
    """A results file, or nothing if it has not been written."""
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def write(name: str, key: str, value: Any) -> None:
    """Set one entry of a results file."""
    RESULTS.mkdir(exist_ok=True)
    with open(__file__) as lock:  # Different parts may run side by side.
        fcntl.flock(lock, fcntl.LOCK_EX)
        lines = [f"{json.dumps(k)}: {json.dumps(v)}" for k, v in (read(name) | {key: value}).items()]
        temporary = RESULTS / f"{name}.part"
        temporary.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        temporary.replace(RESULTS / f"{name}.json")


def record(name: str, key: str, value: Any) -> None:
    """Round one entry to four significant digits, print it and write it."""
    value = json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.4g}"))
    print(key, value, flush=True)
    write(name, key, value)


def table(header: list[str], rows: list[list[Any]]) -> str:
    """A Markdown table."""
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])
