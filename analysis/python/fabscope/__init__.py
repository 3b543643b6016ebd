"""fabscope measures a GPU cluster's fabric.

`phase` marks a job's phases for its trace. `open` reads a run, `plots` draws it, and `plan`
predicts one. A job that only marks phases imports nothing else.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fabscope.marks import phase

if TYPE_CHECKING:
    from fabscope import plots as plots
    from fabscope.program import Error as Error
    from fabscope.results import Plan as Plan
    from fabscope.results import Run as Run
    from fabscope.results import Suite as Suite
    from fabscope.results import open as open
    from fabscope.results import plan as plan
    from fabscope.results import run as run

# A star import must not replace the built-in `open`.
__all__ = ["phase"]

_HOMES = {
    "Error": "program",
    "Plan": "results",
    "Run": "results",
    "Suite": "results",
    "open": "results",
    "plan": "results",
    "run": "results",
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module("fabscope.plots")
    if name in _HOMES:
        return getattr(importlib.import_module(f"fabscope.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'fabscope' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(["phase", "plots", *_HOMES])
