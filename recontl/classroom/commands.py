"""The `assignments` and `grade` commands. Anything slow to import waits until one of them runs."""

import argparse
from importlib.util import find_spec
from pathlib import Path
from typing import Any

MASTERS = Path(__file__).parent / "masters"
ASSIGNMENTS = sorted(path.stem for path in MASTERS.glob("[!.]*.ipynb"))


def add_commands(commands: Any) -> None:
    """Add `assignments` and `grade` to argparse's subparsers."""
    command = commands.add_parser("assignments", help="write the course's handouts and solutions")
    command.set_defaults(action=assignments)
    add = command.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="where to write them")
    add("--variant", type=int, default=0, metavar="SEED", help="other digits, layouts and seeds")

    command = commands.add_parser("grade", help="mark a folder of submitted notebooks")
    command.set_defaults(action=grade)
    add = command.add_argument
    add("assignment", metavar="ASSIGNMENT", help=f"{', '.join(ASSIGNMENTS)}, or the number alone")
    add("submissions", type=Path, metavar="SUBMISSIONS_DIR", help="searched with its subfolders")
    add("--variant", type=int, default=0, metavar="SEED", help="the one you set (default: 0)")
    add("--out", type=Path, metavar="DIR", help="a new folder (default: marks-ASSIGNMENT)")
    add("--seconds", type=float, default=20, metavar="S", help="per cell or test (default: 20)")
    add("--memory", type=int, default=2000, metavar="MB", help="per submission (default: 2000)")


def assignments(arguments: argparse.Namespace) -> None:
    _check_shared(arguments)
    from recontl.classroom.handouts import write_all

    write_all(arguments.out, arguments.variant)
    print(f"Variant {arguments.variant}. Give out {arguments.out / 'handouts'}", end=", ")
    print(f"and keep {arguments.out / 'solutions'} to yourself.")


def grade(arguments: argparse.Namespace) -> None:
    names = [name for name in ASSIGNMENTS if arguments.assignment in (name, *name.split("-"))]
    if not names:
        choices = ", ".join(ASSIGNMENTS)
        raise ValueError(f"there is no assignment {arguments.assignment!r}; choose from {choices}")
    if not arguments.submissions.is_dir():
        raise ValueError(f"{arguments.submissions} is not a folder")
    if not arguments.seconds > 0:
        raise ValueError("--seconds must be above 0")
    if arguments.memory < 1000:
        raise ValueError("--memory must be at least 1000 (MB), to leave room for PyTorch")
    out = arguments.out or Path(f"marks-{names[0]}")
    if out.exists() and any(out.iterdir()):
        raise ValueError(f"{out} is not empty, and marks are never overwritten: give another --out")
    _check_shared(arguments)
    from recontl.classroom.grading import grade_folder
    from recontl.classroom.supervisor import Limits

    limits = Limits(arguments.seconds, arguments.memory)
    print(grade_folder(names[0], arguments.variant, arguments.submissions, out, limits))


def _check_shared(arguments: argparse.Namespace) -> None:
    if not 0 <= arguments.variant < 10**9:
        raise ValueError(f"--variant must be from 0 to 999999999, not {arguments.variant}")
    if arguments.out and arguments.out.is_file():
        raise ValueError(f"--out must be a folder, and {arguments.out} is a file")
    if find_spec("otter") is None:
        raise RuntimeError("this needs otter-grader: pip install -e '.[classroom]' in the checkout")
