"""Calls the `fabscope` program, which holds every formula."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Error(Exception):
    """The program refused or failed, or a trace cannot be read."""


def find() -> str:
    """$FABSCOPE_PROGRAM, the one that came with this package, a checkout's, or the one on PATH."""
    if named := os.environ.get("FABSCOPE_PROGRAM"):
        if found := shutil.which(named):
            return found
        raise Error(f"FABSCOPE_PROGRAM is {named!r}, which is no program. Correct or unset it.")
    package = Path(__file__).resolve().parent
    places = [package / "bin" / "fabscope"]
    if package.parts[-3:-1] == ("analysis", "python"):
        places.append(package.parents[2] / "build" / "bin" / "fabscope")
    for place in [*places, "fabscope"]:
        if found := shutil.which(str(place)):
            return found
    raise Error(
        "the fabscope program is not in this package or on PATH. Build or install it, and set "
        "FABSCOPE_PROGRAM to its path. A run's tables can be read without it."
    )


def flags(options: Mapping[str, object]) -> list[str]:
    """`line_rate="1G"` gives `--line-rate=1G`, and `from_` gives `--from`.

    A list repeats a flag, and None leaves it out.
    """
    words = []
    for name, given in options.items():
        flag = f"-{name}" if len(name) == 1 else "--" + name.rstrip("_").replace("_", "-")
        for value in given if isinstance(given, (list, tuple)) else [given]:
            if value is True:
                words.append(flag)
            elif value is not None and value is not False:
                words += [flag, str(value)] if len(name) == 1 else [f"{flag}={value}"]
    return words


def _finished(words: tuple[str, ...]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [find(), *words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )


def _error(result: subprocess.CompletedProcess[str]) -> Error:
    last_lines = "\n".join(result.stderr.strip().splitlines()[-12:])
    return Error(last_lines or f"fabscope {result.args[1]} ended with status {result.returncode}")


def call(*words: str) -> None:
    """Raises Error unless it succeeds."""
    result = _finished(words)
    if result.returncode != 0:
        raise _error(result)


def ask(*words: str) -> dict[str, Any]:
    """Its JSON. A run with wrong data or damaged files has one too, which says so."""
    result = _finished((*words, "--json"))
    if result.returncode not in (0, 1) or not result.stdout:
        raise _error(result)
    document: dict[str, Any] = json.loads(result.stdout)
    return document
