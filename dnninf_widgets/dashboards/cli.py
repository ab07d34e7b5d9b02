"""The ``dnninf`` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

_LOOPBACK = "127.0.0.1"


def notebooks_folder() -> Path:
    """The notebooks that ship: inside the package once it is installed, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"


def copy_lessons(folder: Path) -> list[str]:
    """Copy the lessons that the folder lacks, and return their names. A file that is there is never touched."""
    folder.mkdir(parents=True, exist_ok=True)
    copied = []
    for lesson in sorted(notebooks_folder().glob("[0-9]*.ipynb")):
        if not os.path.lexists(folder / lesson.name):
            # Only the content: a copy of a read-only installation's file must be writable.
            with open(folder / lesson.name, "xb") as copy:
                copy.write(lesson.read_bytes())
            copied.append(lesson.name)
    return copied


def _port(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 65535:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to 65535, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dnninf", description="Valid p-values for what a neural network finds.")
    commands = parser.add_subparsers(dest="command", required=True)

    dashboard = commands.add_parser("dashboard", help="serve the dashboard, or a notebook of your own as one")
    dashboard.add_argument("notebook", nargs="?", type=Path, help="a .ipynb file (default: the built-in dashboard)")
    dashboard.add_argument(
        "--host", default=_LOOPBACK, help="address to listen on; 0.0.0.0 opens it to the network (default: %(default)s)"
    )
    dashboard.add_argument(
        "--max-visitors", type=int, default=30, metavar="N", help="pages open at once (default: %(default)s)"
    )

    lab = commands.add_parser("lab", help="copy the lessons to a folder, and open it in JupyterLab")
    lab.add_argument("folder", nargs="?", type=Path, default=Path("dnninf-lessons"), help="default: %(default)s")
    lab.add_argument("--copy-only", action="store_true", help="copy the lessons and stop")

    for command, port in ((dashboard, 8866), (lab, 8888)):
        command.add_argument(
            "--port",
            type=_port,
            default=port,
            metavar="N",
            help="this port or the next free one (default: %(default)s)",
        )
        command.add_argument("--no-browser", action="store_true", help="print the address without opening it")
    return parser


def _dashboard(arguments: argparse.Namespace) -> None:
    import nbformat

    from .server import serve

    notebook = arguments.notebook or notebooks_folder() / "dashboard.ipynb"
    if notebook.suffix.lower() != ".ipynb" or not notebook.is_file():
        sys.exit(f"dnninf: {notebook} is not a notebook file. Give the path of one .ipynb file.")
    try:
        nbformat.read(notebook, as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        sys.exit(f"dnninf: {notebook} cannot be read as a notebook ({error}). Save it again from JupyterLab.")
    if arguments.max_visitors < 1:
        sys.exit("dnninf: --max-visitors must be at least 1.")
    if arguments.host not in (_LOOPBACK, "localhost", "::1"):
        print("Anyone on the network who has the link can use this dashboard, and its traffic is not encrypted.")
    serve(
        notebook,
        host=arguments.host,
        port=arguments.port,
        open_browser=not arguments.no_browser,
        max_visitors=arguments.max_visitors,
        built_in=arguments.notebook is None,
    )


def _lab(arguments: argparse.Namespace) -> None:
    folder = arguments.folder.expanduser().resolve()
    copied = copy_lessons(folder)
    print(f"Copied {len(copied)} lessons to {folder}." if copied else f"Your lessons are in {folder}.", flush=True)
    if arguments.copy_only:
        return

    from jupyterlab.labapp import main as jupyterlab

    options = [f"--ServerApp.root_dir={folder}", f"--ip={_LOOPBACK}", f"--port={arguments.port}"]
    if copied:
        options.append(f"--LabApp.default_url=/lab/tree/{copied[0]}")
    if arguments.no_browser:
        options.append("--no-browser")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.append("--allow-root")  # containers often have no other user
    jupyterlab(argv=options)


def main(argv: Sequence[str] | None = None) -> None:
    """Run ``dnninf dashboard`` or ``dnninf lab``."""
    arguments = _parser().parse_args(argv)
    try:
        (_dashboard if arguments.command == "dashboard" else _lab)(arguments)
    except OSError as error:
        sys.exit(f"dnninf: {error}")
