"""Records 2 and 20 million operations a rank through the real recorder, with three faults each.

Prints the disk, memory and time that it takes, and fails unless they stay within bounds and every
fault is found. The argument is the build folder.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BIN = Path(sys.argv[1]) / "bin"
RANKS = 3
KEEP_MIB = 512
MAX_MIB = 256


def disk_mib(folder):
    total = 0
    for file in folder.glob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total / 2**20


def measured(*words, meanwhile=lambda: None):
    """Its output, the most memory that one of its processes had, and its time."""
    began = time.monotonic()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(words, stdout=output)
        while (ended := os.wait4(process.pid, os.WNOHANG))[0] == 0:
            meanwhile()
            time.sleep(0.02)
        process.returncode = ended[1]
        assert ended[1] == 0, words
        output.seek(0)
        return output.read(), ended[2].ru_maxrss / 1024, time.monotonic() - began


def check(calls, folder):
    length_s = calls * 500e-6
    faults = [("late", 1, 5.4), ("slow_link", 2, length_s / 2), ("late", 0, length_s - 9.3)]
    most = [0]

    def look_at_disk():
        most[0] = max(most[0], *map(disk_mib, folder.glob("spool/*")), 0)

    specs = [":".join(map(str, fault)) for fault in faults]
    start, recorder_mib, _ = measured(
        BIN / "fabscope-long-job", folder, str(RANKS), str(calls), f"{KEEP_MIB}M", *specs,
        meanwhile=look_at_disk,
    )  # fmt: skip
    _, watch_mib, _ = measured(BIN / "fabscope", "watch", folder, "--json")
    _, sealing_mib, sealing_s = measured(BIN / "fabscope-long-job", folder, meanwhile=look_at_disk)
    output, analysis_mib, analysis_s = measured(BIN / "fabscope", "analyze", folder, "--json")
    print(
        f"{calls} calls: disk {most[0]:.0f} MiB, sealed {disk_mib(folder) / RANKS:.0f} MiB; "
        f"recorder {recorder_mib:.0f} MiB; watch {watch_mib:.0f} MiB; "
        f"sealing {sealing_mib:.0f} MiB in {sealing_s:.1f} s; "
        f"analysis {analysis_mib:.0f} MiB in {analysis_s:.1f} s"
    )
    report = json.loads(output)
    assert report["lost_records"] == 0
    assert report["stretch"]["totals"]["operations"] == RANKS * calls
    findings = sorted(report["findings"], key=lambda each: each["start_unix_s"])
    assert len(findings) == len(faults), findings
    for (kind, rank, start_s), finding in zip(faults, findings):
        early, late = (
            finding[key] - float(start) - start_s for key in ("start_unix_s", "end_unix_s")
        )
        print(
            f"  {finding['summary']}: {early:+.1f} to {late:+.1f} s, {finding['lost_s']:.2f} s of 5"
        )
        assert finding["cause"] == {"late": "straggler"}.get(kind, kind)
        assert rank in (finding["rank"], (finding["alternative"] or {}).get("rank"))
        assert max(abs(early), abs(late - 10)) <= 1.5
        assert abs(finding["lost_s"] - 5) <= 0.75
    assert most[0] <= KEEP_MIB
    assert max(watch_mib, sealing_mib, analysis_mib) <= MAX_MIB
    return sealing_mib


def main():
    memory = []
    for calls in (2_000_000, 20_000_000):
        with tempfile.TemporaryDirectory() as folder:
            memory.append(check(calls, Path(folder)))
    # It varies by a quarter from run to run, with how many rows are held at the end.
    assert memory[1] <= 1.3 * memory[0]


if __name__ == "__main__":
    main()
