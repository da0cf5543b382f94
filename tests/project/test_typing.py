"""What an editor or a type checker tells a user of our results is there, and is true."""

import subprocess
import sys
from pathlib import Path
from typing import Any, get_args, get_origin

from tests.project import typed_program

ROOT = Path(__file__).parents[2]


def test_the_program_passes_strict_mypy_but_for_its_mistakes():
    """It runs with the project's settings, and so finds the cache of the project's own check."""
    program = Path(typed_program.__file__).relative_to(ROOT)
    command = [sys.executable, "-m", "mypy", "--strict", str(program)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def has_type(value, kind):
    origin, parts = get_origin(kind), get_args(kind)
    if origin is None:
        return kind is Any or isinstance(value, kind)
    parts *= len(value) if origin is list else 1
    return type(value) is origin and len(value) == len(parts) and all(map(has_type, value, parts))


def test_the_types_are_those_of_the_results(monkeypatch, on_the_cpu):
    checked = []

    def assert_type(value, kind):
        assert has_type(value, kind), f"a {type(value).__name__} is typed as {kind}"
        checked.append(kind)

    monkeypatch.setattr(typed_program, "assert_type", assert_type)
    typed_program.main()
    assert len(checked) == Path(typed_program.__file__).read_text().count("    assert_type(")
