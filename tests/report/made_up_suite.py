"""A suite's folder with figures that were chosen, and one real run."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

from support import MARKUP, STORED, ask


def _row(size: int, pairs: int, mean: float | None, cv: float | None = None) -> dict[str, Any]:
    summary = {"mean": mean, "cv": cv, "ci95": cv and 2 * cv * mean, "trials": 3}
    return {
        "parameters": {"size": f"{size}K", "queue-pairs": str(pairs)},
        "x": size << 10,
        "status": "done" if mean else "failed",
        "reason": None if mean else "rank 1 timed out",
        "runs": [],
        "metrics": {"goodput_bits_per_s": summary if mean else None},
        "findings": [],
    }


def write_suite(folder: Path) -> Path:
    run = folder / "throughput" / "001-1"
    shutil.copytree(STORED / "format-2" / "run", run)
    analysis = ask("analyze", run)
    (run / "analysis.json").write_text(json.dumps(analysis))
    rows = [_row(1024, 1, 9e8, 0.01), _row(64, 1, 5e8, 0.08), _row(64, 4, 6e8), _row(1024, 4, None)]
    rows[0]["runs"] = ["throughput/001-1"]
    for row, lost in zip(rows, (0.1, 0.3)):
        row["findings"] = [
            {"cause": "slow_link", "rank": 1, "lost_s": lost, "summary": f"a link that cost {lost}"}
        ]
    metric = {"key": "goodput_bits_per_s", "label": "Goodput", "unit": "bit/s"}
    test = {
        "id": "throughput",
        "section": "5.1",
        "title": MARKUP,
        "tier": "primary",
        "status": "done",
        "parameters": ["size", "queue-pairs"],
        "metrics": [metric | {"observation_point": "endpoint"}],
        "plot": {"kind": "line", "x": "size", "y": ["goodput_bits_per_s"], "line_rate": True},
        "rows": rows,
    }
    suite = {
        "title": "A made-up suite",
        "profile": "quick",
        "complete": True,
        "setup": analysis["setup"] | {"line_rate_bits_per_s": 1e9},
        "tests": [test, {"id": "soak", "title": "Soak", "status": "skipped", "reason": "too long"}],
        "expectations": [
            {"text": "throughput.goodput_bits_per_s>=8e8", "met": False, "worst": 5e8}
        ],
        "coverage": [{"section": "7.1", "title": "ECN", "status": "out of reach", "reason": "why"}],
    }
    (folder / "suite.json").write_text(json.dumps(suite))
    return folder
