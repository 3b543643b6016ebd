"""`fabscope trace` round torchrun, on the CUDA double. NCCL's own log says what PyTorch called.

usage: test_pytorch.py BUILD TORCH_FOLDER NCCL_FOLDER, with folders from `install-packages`
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

RANKS = 3
# By NCCL's number for the type.
ELEMENT_BYTES = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2]
CALL = re.compile(r"NCCL INFO (\w+): opCount \w+ .*? count (\d+) datatype (\d+) ")


def library(folder: Path, name: str) -> Path:
    (path,) = folder.glob(f"lib/python*/site-packages/nvidia/*/lib/{name}")
    return path


def logged_collectives(log: Path) -> Counter[tuple[str, int]]:
    """How often each collective was called with each size S."""
    calls: Counter[tuple[str, int]] = Counter()
    for name, count, datatype in CALL.findall(log.read_text()):
        size = int(count) * ELEMENT_BYTES[int(datatype)]
        shares = 1 if name in ("AllReduce", "Broadcast") else RANKS
        calls[name.lower(), size * shares] += 1
    # The job's only messages are those of all_to_all_single, in a PyTorch that spells it out.
    for kind, size in list(calls):
        if kind == "send":
            calls["alltoall", size] += calls.pop(("send", size)) // RANKS
            del calls["recv", size]
    return calls


def traced(folder: Path, transport: str, script: str) -> list[Any]:
    """The command."""
    nccl = library(NCCL, "libnccl.so.2")
    double = BUILD / "tests/cuda_double"
    preloaded = [
        double / "libnvidia-ml.so.1",
        double / "driver/libcuda.so.1",
        library(TORCH, "libcudart.so.13"),
    ]
    settings = {
        "LD_PRELOAD": ":".join(map(str, preloaded)),
        "FABSCOPE_TEST_NCCL": nccl,
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": 1,
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "COLL",
        "NCCL_DEBUG_FILE": folder / "nccl-%p.log",
        "OMP_NUM_THREADS": 1,
    }
    fabscope = BUILD / "bin/fabscope"
    tracer = [fabscope, "trace", "--out", folder / "run", "--transport", transport, "--"]
    variables = [f"{name}={value}" for name, value in settings.items()]
    torchrun = [TORCH / "bin/torchrun", f"--nproc-per-node={RANKS}", "--local-addr=127.0.0.1"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    return [*tracer, "env", *variables, *torchrun, *meeting, Path(__file__).with_name(script)]


def analyze(folder: Path) -> Any:
    command = [BUILD / "bin/fabscope", "analyze", folder / "run", "--json"]
    return json.loads(subprocess.check_output(command))


def trace(folder: Path, transport: str) -> tuple[Any, list[Path]]:
    """Returns the report, and NCCL's logs."""
    subprocess.run(traced(folder, transport, "pytorch_job.py"), check=True)
    return analyze(folder), list(folder.glob("nccl-*.log"))


class PyTorch(unittest.TestCase):
    def check(self, transport: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            report, logs = trace(Path(folder), transport)
            logged = [logged_collectives(log) for log in logs]
        self.assertTrue(report["complete"])
        self.assertEqual(report["setup"]["transport"], transport)
        self.assertEqual(report["setup"]["library_version"], NCCL.name.removeprefix("nccl-"))
        self.assertEqual(report["unattributed_bytes"], 0)
        self.assertNotIn("hang", [finding["cause"] for finding in report["findings"]])

        traced: Counter[tuple[str, int]] = Counter()
        for row in report["collectives"]:
            traced[row["collective"], row["size_bytes"]] += row["iterations"]
            # Each rank is a host, so a collective crosses n - 1 links, and an AllReduce twice.
            crossings = (RANKS - 1) * (2 if row["collective"] == "allreduce" else 1)
            expected = row["size_bytes"] * crossings / RANKS
            self.assertAlmostEqual(row["fabric_bytes_per_rank"], expected, delta=1, msg=row)
            self.assertGreater(row["busbw_gbytes_per_s"], 0, row)
        self.assertEqual(logged, [traced] * RANKS)
        self.assertEqual(
            {kind for kind, _ in traced},
            {"allreduce", "allgather", "reducescatter", "broadcast", "alltoall"},
        )

    def test_every_collective_is_there_on_nccls_own_transport(self) -> None:
        self.check("native")

    def test_every_collective_is_there_on_our_transport(self) -> None:
        self.check("tcp")


class Hangs(unittest.TestCase):
    """Jobs on NCCL's own transport, of which each is first healthy and then broken three times."""

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "late-0").touch()
        job = subprocess.Popen([*traced(self.folder, "native", "hanging_job.py"), self.folder])
        self.addCleanup(job.wait)
        self.addCleanup(job.terminate)
        watch = [BUILD / "bin/fabscope", "watch", self.folder / "run", "--json"]
        self.watch = self.enterContext(subprocess.Popen(watch, stdout=subprocess.PIPE))
        self.addCleanup(self.watch.terminate)

    def windows(self, seconds: float) -> Iterator[Any]:
        """Those that begin from now on."""
        start = time.time()
        for window in map(json.loads, self.watch.stdout):
            if window["unix_s"] > start + seconds:
                return
            if window["unix_s"] > start:
                yield window

    def await_steps(self) -> None:
        self.assertTrue(any(w["collectives"] and not w["findings"] for w in self.windows(60)))

    def expect_nothing_during(self, order: str, seconds: float) -> None:
        (self.folder / order).touch()
        self.assertEqual([w["findings"] for w in self.windows(seconds) if w["findings"]], [])
        (self.folder / order).unlink()
        self.await_steps()

    def expect_named(self, cause: str, rank: int) -> None:
        start = time.time()
        found = next((each["findings"] for each in self.windows(10) if each["findings"]), [])
        print(f"{[each['summary'] for each in found]} after {time.time() - start:.1f} s")
        self.assertEqual([(each["cause"], each["rank"]) for each in found], [(cause, rank)])
        time.sleep(1)
        first = analyze(self.folder)["findings"][0]
        self.assertEqual((first["cause"], first["rank"]), (cause, rank))

    def pid_of(self, rank: int) -> int:
        return int((self.folder / f"pid-{rank}").read_text())

    def test_watch_names_the_rank_and_takes_no_pause_for_a_hang(self) -> None:
        for trial in range(int(os.environ.get("FABSCOPE_TEST_TRIALS", "1"))):
            late, saving, rank = ((trial + each) % RANKS for each in range(3))
            begun = (w["attempt"] > trial and w["reporting"] == RANKS for w in self.windows(200))
            self.assertTrue(any(begun))
            has_pauses = trial < 10
            self.expect_nothing_during(f"late-{late}", 8 if has_pauses else 0)
            if has_pauses:
                self.expect_nothing_during(f"save-{saving}", 8)
                self.expect_nothing_during(f"skip-{late}", 3)
                self.assertEqual(analyze(self.folder)["findings"], [])
                print("healthy")

            (self.folder / f"skip-{rank}").touch()
            self.expect_named("hang", rank)
            (self.folder / f"skip-{rank}").unlink()
            self.await_steps()
            os.kill(self.pid_of(rank), signal.SIGSTOP)
            try:
                self.expect_named("hang", rank)
            finally:
                os.kill(self.pid_of(rank), signal.SIGCONT)
            self.await_steps()
            (self.folder / f"other-{rank}").touch()
            self.expect_named("mismatch", rank)

            (self.folder / f"other-{rank}").unlink()
            (self.folder / f"late-{saving}").touch()
            for pid in [self.pid_of(each) for each in range(RANKS)]:
                os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    BUILD, TORCH, NCCL = (Path(word).resolve() for word in sys.argv[1:4])
    unittest.main(argv=[sys.argv[0], *sys.argv[4:]])
