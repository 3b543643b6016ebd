#!/usr/bin/env python3
"""Times `fabscope analyze` on a run against just reading its columns, and takes its peak memory.

Make the run with `build/bin/fabscope-scale generate DIR`. Ends with 3 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

MOST_RATIO = 2
MOST_MIB = 1024
MOST_BYTES_PER_TRANSFER = 16


@dataclass
class Outcome:
    seconds: float
    cpu_seconds: float
    peak_mib: float
    output: str


def resident_kib(pid: int) -> int:
    """Of a process and all its descendants. Pages that they share count for each."""
    total = 0
    with suppress(OSError):  # It has just ended.
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmRSS:"):
                total += int(line.split()[1])
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        total += sum(resident_kib(int(child)) for child in children)
    return total


def run(command: list[str]) -> Outcome:
    with tempfile.TemporaryFile("w+") as output:
        start, before = time.monotonic(), os.times()
        process = subprocess.Popen(command, stdout=output)
        peak_kib = 0
        while process.poll() is None:
            peak_kib = max(peak_kib, resident_kib(process.pid))
            time.sleep(0.02)
        seconds, after = time.monotonic() - start, os.times()
        cpu_seconds = after.children_user - before.children_user
        cpu_seconds += after.children_system - before.children_system
        if process.returncode != 0:
            sys.exit(f"{command[0]} ended with {process.returncode}")
        output.seek(0)
        return Outcome(seconds, cpu_seconds, peak_kib / 1024, output.read())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--bin", type=Path, default=Path(__file__).parents[2] / "build/bin")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    folder = str(arguments.folder)

    reads, analyses = [], []
    for _ in range(arguments.repeats):
        reads.append(run([str(arguments.bin / "fabscope-scale"), "read", folder]))
        analyses.append(run([str(arguments.bin / "fabscope"), "analyze", folder, "--json"]))
    transfers = int(reads[0].output)
    each = sum(file.stat().st_size for file in arguments.folder.glob("rank-*.h5")) / transfers
    read_s = statistics.median(outcome.seconds for outcome in reads)
    analyze_s = statistics.median(outcome.seconds for outcome in analyses)
    peak_mib = max(outcome.peak_mib for outcome in analyses)
    report = json.loads(analyses[0].output)

    print(f"{report['setup']['ranks']} ranks, {transfers} transfers, {each:.1f} bytes each")
    print(f"read {read_s:.2f} s, analyze {analyze_s:.2f} s: {analyze_s / read_s:.2f} times")
    read_cpu_s = statistics.median(outcome.cpu_seconds for outcome in reads)
    analyze_cpu_s = statistics.median(outcome.cpu_seconds for outcome in analyses)
    print(f"CPU time: read {read_cpu_s:.2f} s, analyze {analyze_cpu_s:.2f} s")
    print(f"peak {peak_mib:.0f} MiB in all its processes")
    print(f"the diagnosis examined {report['gap']['transfers_examined']:.1%} of the transfers")
    for finding in report["findings"]:
        print(f"{finding['cause']} at rank {finding['rank']}, {finding['lost_s']:.4f} s lost")
    missed = analyze_s > MOST_RATIO * read_s or peak_mib > MOST_MIB
    return 3 if missed or each > MOST_BYTES_PER_TRANSFER else 0


if __name__ == "__main__":
    sys.exit(main())
