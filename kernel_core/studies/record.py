"""The folder to which a study writes as it goes: ``study.json`` with its settings, and a line for each repeat."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path

from ..data.sources import parsing
from ..errors import InputError
from ..storage import replacing
from .result import Repeat, StudyResult, Tally

_FORMAT = 1
_HEAD, _REPEATS = "study.json", "repeats.jsonl"


@dataclass(frozen=True)
class Record:
    """A study's folder, and what it says of the study."""

    folder: Path
    tests: list[str]
    seed: int
    settings: str

    @classmethod
    def find(cls, folder: Path) -> Record | None:
        """Open the record in ``folder``; None if there is room for a new one."""
        if not (folder / _HEAD).exists():
            if folder.is_file() or (folder / _REPEATS).exists():
                raise InputError(f"{str(folder)!r} is in use, and not as a study's record. Give a new folder.")
            return None
        with parsing(repr(str(folder / _HEAD)), "a study's record"):
            head = json.loads((folder / _HEAD).read_bytes())
            if head["format"] > _FORMAT:
                raise InputError(f"{str(folder)!r} was written by a later version. Upgrade dnninf-widgets.")
            return cls(folder, list(head["tests"]), int(head["seed"]), head["settings"])

    @classmethod
    def begin(cls, folder: Path, tests: list[str], seed: int, settings: str) -> Record:
        """Make the folder for a new record."""
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{str(folder)!r} cannot be made: {error.strerror}. Choose another place.") from error
        return cls(folder, tests, seed, settings)

    def append(self, start: int, repeats: list[Repeat]) -> None:
        """Write repeats to disk. The head waits for the first ones, so that a false start claims no folder."""
        if not (self.folder / _HEAD).exists():
            head = {"format": _FORMAT, "tests": self.tests, "seed": self.seed, "settings": self.settings}
            with replacing(self.folder / _HEAD) as file:
                file.write(json.dumps(head, indent=1).encode())
        # Each line starts with its line break, which closes a line that a crash left unfinished.
        lines = "".join("\n" + json.dumps([index, repeat]) for index, repeat in enumerate(repeats, start))
        with open(self.folder / _REPEATS, "ab") as file:
            file.write(lines.encode())
            file.flush()
            os.fsync(file.fileno())

    def read(self, most: float) -> StudyResult:
        """Return the recorded repeats, up to ``most`` of them and up to the first that is missing."""
        found = {}
        path = self.folder / _REPEATS
        for line in path.read_bytes().splitlines() if path.exists() else ():
            try:
                index, repeat = json.loads(line)
                found[index] = repeat
            except (TypeError, ValueError):  # cut short by a crash; that repeat is run again
                continue
        count = next(index for index in range(len(found) + 1) if index not in found or index >= most)
        tally = Tally(self.tests, count, self.seed, self.settings)
        with parsing(repr(str(path)), "a study's record"):
            tally.add([found[index] for index in range(count)])
        return tally.result()


def read_record(folder: str | os.PathLike[str]) -> StudyResult:
    """Return what a study has recorded in ``folder``, also while it is running, and without its source or tests.

    Examples
    --------
    >>> import tempfile
    >>> from kernel_core.studies import run_study
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = run_study(lambda rng: rng.random(), lambda p, rng: p, 50, record=folder)
    ...     read_record(folder).n_repeats
    50
    """
    record = Record.find(Path(folder).expanduser())
    if record is None:
        raise InputError(f"{str(folder)!r} holds no {_HEAD}. Give the folder that was passed to run_study as record=.")
    return record.read(float("inf"))
