"""Faults that are easy to blame on the wrong place, once each in the lab.

The argument is the program. Each must be found with its place, and nothing else may have a place.
"""

import sys
import tempfile
from pathlib import Path

from draws import MODEL, Fault, Job
from trials import Bench, is_at, is_misplaced, name_of

ALLREDUCE = Job("allreduce", 4, 1, "--size 4M", {}, 24)
SPINES = {"leaves": 2, "spines": 1, "placement": "spread", "oversubscription": 0.5}
ON_SPINES = Job("alltoall", 4, 1, "--size 4M", SPINES, 8)
UPLINK = ["leaf1", "spine0"]


def slow(rank, mbits=200, way="both"):
    return Fault(["slow_link"], f"slow-link:rank={rank},rate={mbits}M,direction={way}", rank)


def late(rank):
    return Fault(["straggler"], f"straggler:rank={rank},delay=60ms", rank)


def stopped(seconds, times):
    return Fault(["host_stall"], rank=2, meddling={"stop": 2, "for": seconds, "times": times})


def job(workload, options, iterations=4):
    return Job(workload, 4, 1, options, {}, iterations)


ROWS = [
    (job("kv-transfer", f"--model {MODEL} --context 128"), [slow(0)]),
    (
        job("training", f"--model {MODEL} --tp 2 --scale 1/1000 --compute 200s", 2),
        [slow(1, way="rx")],
    ),
    (
        job("serving", f"--model {MODEL} --context 64 --output-tokens 4 --requests 12"),
        [slow(3, way="rx")],
    ),
    (job("bisection", "--size 1M --window 4", 8), [slow(2, way="rx")]),
    (job("permutation", "--size 1M --window 4", 8), [slow(1, 100)]),
    (job("alltoall", "--size 4M", 12), [slow(1), slow(3)]),
    (ALLREDUCE, [late(1), late(3)]),
    (ALLREDUCE, [slow(1), slow(2)]),
    (ON_SPINES, [Fault(["slow_link"], "slow-link:leaf=1,spine=0,rate=200M", link=UPLINK)]),
    (ON_SPINES, [Fault(["packet_loss"], "loss:leaf=1,spine=0,percent=8", link=UPLINK)]),
    (ALLREDUCE, [stopped(1.5, 1)]),
    (ALLREDUCE, [stopped(0.15, 10)]),
    (ALLREDUCE, [Fault(["other_traffic"], rank=0, meddling={"from": 0, "to": 2})]),
]


def main():
    wrong = 0
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            Path(sys.argv[1]),
            Path(sys.argv[2] if sys.argv[2:] else scratch),
            in_lab=True,
            is_blind=False,
        )
        for number, (own, faults) in enumerate(ROWS):
            findings = bench.run(f"row{number}", own, faults)["findings"]
            is_right = not is_misplaced(findings, faults, own) and all(
                any(one["cause"] in fault.causes and is_at(one, fault, own) for one in findings)
                for fault in faults
            )
            wrong += not is_right
            print(
                "ok   " if is_right else "WRONG",
                own.workload,
                *faults,
                "->",
                *map(name_of, findings),
            )
    return wrong


if __name__ == "__main__":
    sys.exit(main())
