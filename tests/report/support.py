"""What the report's tests share."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

from fabscope import program

TOP = Path(__file__).resolve().parents[2]
STORED = TOP / "tests" / "stored"

MARKUP = "<script>alert(1)</script><img src=x.png>"
FORMULA = "=cmd()"

LOG = """\
# nThread 1 nGpus 1 minBytes 1048576 maxBytes 4194304 step: 4(factor) warmup iters: 5 iters: 20 validation: 1
#
# Using devices
#  Rank  0 Group  0 Pid 1 on a device  0 [0x01] GPU
#  Rank  1 Group  0 Pid 2 on b device  0 [0x01] GPU
#
#       size    count   type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
#        (B) (elements)                          (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)
     1048576   262144  float     sum      -1    {0:.2f}  {1:.2f}  {1:.2f}      0    {0:.2f}  {1:.2f}  {1:.2f}      {2}
# Out of bounds values : {2} {3}
# Avg bus bandwidth    : {1:.2f}
"""  # noqa: E501


def skip_without(what: str, why: str) -> None:
    """CI lists in FABSCOPE_TESTS_NEED what it must not do without."""
    if what in os.environ.get("FABSCOPE_TESTS_NEED", "").split():
        raise AssertionError(why)
    raise unittest.SkipTest(why)


def fabscope(*words: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([program.find(), *map(str, words)], capture_output=True, text=True)


def succeed(*words: object) -> str:
    result = fabscope(*words)
    assert result.returncode == 0, result.stderr
    return result.stdout


def ask(*words: object) -> Any:
    return json.loads(succeed(*words, "--json"))


def need_lab() -> None:
    probe = "unshare -rnm tc qdisc add dev lo root tbf rate 1gbit burst 256k limit 8m"
    if subprocess.run(probe, shell=True, capture_output=True).returncode != 0:
        skip_without("lab", "this machine allows no network namespace with a shaped link")


def hostile_run(folder: Path) -> Path:
    """Two ranks, with three AllReduces of 64 KiB in each of two phases."""
    phases = [f"[[phase]]\nname = '{name}'\nworkload = 'allreduce'\n" for name in (MARKUP, FORMULA)]
    job = folder / "job.toml"
    job.write_text("size = '64K'\niters = 3\ncompute = '5ms'\n" + "".join(phases))
    run = folder / "<b>run"
    succeed(
        "run", job, "--np=2", "--backend=host", "--transport=tcp", "--line-rate=100G", "--out", run
    )
    return run


def write_log(path: Path, busbw: float, wrong: int = 0) -> Path:
    path.write_text(LOG.format(1048576 / busbw / 1e3, busbw, wrong, "FAILED" if wrong else "OK"))
    return path


class InFolder(unittest.TestCase):
    folder: Path

    @classmethod
    def setUpClass(cls) -> None:
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.folder = Path(scratch.name)

    def assert_refused(self, words: list[object], message: str) -> None:
        result = fabscope(*words)
        self.assertEqual(result.returncode, 2, result.stderr)
        self.assertIn(message, result.stderr)
