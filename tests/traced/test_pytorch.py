"""`fabscope trace` round torchrun, on the CUDA double. NCCL's own log says what PyTorch called.

usage: test_pytorch.py BUILD TORCH_FOLDER NCCL_FOLDER, with folders from `install-packages`
"""

import json
import re
import subprocess
import sys
import tempfile
import unittest
from collections import Counter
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


def trace(folder: Path, transport: str) -> tuple[Any, list[Path]]:
    """Returns the report, and NCCL's logs."""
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
    job = Path(__file__).with_name("pytorch_job.py")
    subprocess.run([*tracer, "env", *variables, *torchrun, *meeting, job], check=True)
    report = json.loads(subprocess.check_output([fabscope, "analyze", folder / "run", "--json"]))
    return report, list(folder.glob("nccl-*.log"))


class PyTorch(unittest.TestCase):
    def check(self, transport: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            report, logs = trace(Path(folder), transport)
            logged = [logged_collectives(log) for log in logs]
        self.assertTrue(report["complete"])
        self.assertEqual(report["setup"]["transport"], transport)
        self.assertEqual(report["setup"]["library_version"], NCCL.name.removeprefix("nccl-"))
        self.assertEqual(report["unattributed_bytes"], 0)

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


if __name__ == "__main__":
    BUILD, TORCH, NCCL = (Path(word).resolve() for word in sys.argv[1:4])
    unittest.main(argv=[sys.argv[0], *sys.argv[4:]])
