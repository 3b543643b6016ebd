#!/usr/bin/env python3
"""Breaks the lab in seeded ways, and checks what the diagnosis says.

A trial is two runs of one job: healthy, and with a fault. The analysis sees only their traces.
"""

import argparse
import collections
import dataclasses
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

Report = dict[str, Any]

TOP = Path(__file__).resolve().parents[2]
MODEL = TOP / "launch/examples/llama-3-8b.json"
RATE_MBITS = 400
ITERATIONS = 8
# The targets.
LEAST_LOSS = 0.10
LEAST_RIGHT = 0.95
MOST_FALSE_ALARMS = 1 / 20
MOST_LOST_ERROR = 0.15


@dataclasses.dataclass
class Job:
    workload: str
    ranks: int
    options: list[str]
    seconds: float  # Roughly, when healthy.
    iterations: int = ITERATIONS


@dataclasses.dataclass
class Fault:
    cause: str
    options: list[str]
    rank: int | None = None
    direction: str | None = None
    sockets: int = 1


@dataclasses.dataclass
class Trial:
    seed: int
    job: Job
    fault: Fault
    healthy: Report
    broken: Report

    @property
    def measured_loss(self) -> float | None:
        """Seconds beyond the healthy run; None if the job never finished, or a clock is wrong."""
        jct = self.broken["job"]["jct_s"]
        return None if jct is None else float(jct - self.healthy["job"]["jct_s"])

    @property
    def counts(self) -> bool:
        loss = self.measured_loss
        if loss is None:
            return not self.broken["complete"]
        return bool(loss >= LEAST_LOSS * self.healthy["job"]["jct_s"])

    @property
    def is_right(self) -> bool:
        found = first_finding(self.broken)
        return found.get("cause") == self.fault.cause and found["rank"] == self.fault.rank

    @property
    def lost_error(self) -> float | None:
        loss = self.measured_loss
        if self.fault.cause not in ("slow_link", "straggler") or not self.counts or not loss:
            return None
        return float(first_finding(self.broken)["lost_s"] / loss - 1) if self.is_right else -1.0


def first_finding(report: Report) -> Report:
    return report["findings"][0] if report["findings"] else {}


def draw_job(draw: random.Random, workloads: list[str], ranks: list[int]) -> Job:
    workload = draw.choice(workloads)
    count = draw.choice(ranks)
    wire_s = draw.uniform(0.08, 0.14)
    compute_ms = draw.choice([0, 0, 20, 50])
    if workload == "training":
        stages = 2 if count % 2 == 0 else 1
        options = f"--pp {stages} --micro-batches 2 --context 32768 --bucket-size 4G --compute 400s"
        scale = ["--scale", f"1/{8192 // stages}", "--model", str(MODEL)]
        return Job(workload, count, [*options.split(), *scale], 1.3, iterations=5)
    if workload == "moe":
        routing = draw.choice(["uniform --tokens 192", "zipf --tokens 96"])
        options = f"--experts {4 * count} --top-k 4 --hidden 2048 --routing {routing}"
        return Job(workload, count, [*options.split(), "--compute", "20ms"], 1.1, iterations=6)
    factor = {"allreduce": 2 * (count - 1) / count, "sendrecv": 1, "broadcast": 1}
    size = wire_s * RATE_MBITS * 1e6 / 8 / factor.get(workload, (count - 1) / count)
    options = ["--size", f"{round(size / 1024)}K", "--compute", f"{compute_ms}ms"]
    return Job(workload, count, options, ITERATIONS * (wire_s + compute_ms / 1e3))


def window(draw: random.Random, job: Job) -> str:
    """One fault in four starts and ends in the middle of the run."""
    if draw.random() >= 0.25:
        return ""
    return f",from={job.seconds * 0.25:.3f}s,until={job.seconds * 1.1:.3f}s"


def at_rank(cause: str, rank: int, settings: str, direction: str | None = None) -> Fault:
    way = f",direction={direction}" if direction else ""
    spec = f"{cause.replace('_', '-').replace('packet-', '')}:rank={rank},{settings}{way}"
    return Fault(cause, ["--fault", spec], rank, direction)


def slow_link(draw: random.Random, job: Job) -> Fault:
    rate = round(RATE_MBITS * draw.uniform(0.25, 0.8))
    direction = draw.choice(["tx", "rx", "both"])
    rank = draw.randrange(job.ranks)
    return at_rank("slow_link", rank, f"rate={rate}M{window(draw, job)}", direction)


def straggler(draw: random.Random, job: Job) -> Fault:
    delay_ms = round(job.seconds / job.iterations * 1e3 * draw.uniform(0.2, 1))
    return at_rank("straggler", draw.randrange(job.ranks), f"delay={delay_ms}ms{window(draw, job)}")


def slow_receiver(draw: random.Random, job: Job) -> Fault:
    rate = round(RATE_MBITS * draw.uniform(0.3, 0.7))
    return at_rank("slow_receiver", draw.randrange(job.ranks), f"rate={rate}M{window(draw, job)}")


def packet_loss(draw: random.Random, job: Job) -> Fault:
    direction = draw.choice(["tx", "rx", "both"])
    rank = draw.randrange(job.ranks)
    return at_rank("packet_loss", rank, f"percent={draw.uniform(3, 9):.1f}", direction)


def link_down(draw: random.Random, job: Job) -> Fault:
    start = job.seconds * draw.uniform(0.1, 0.6)
    returns = draw.random() < 0.6
    until = f",until={start + draw.uniform(0.15, 0.5):.3f}s" if returns else ""
    fault = at_rank("link_down", draw.randrange(job.ranks), f"from={start:.3f}s{until}")
    fault.options += [] if returns else ["-T", "1"]
    return fault


def hang(draw: random.Random, job: Job) -> Fault:
    when = draw.choice([f"iteration={draw.randrange(4)}", f"from={job.seconds * 0.3:.3f}s"])
    fault = at_rank("hang", draw.randrange(job.ranks), when)
    fault.options += ["-T", "1"]
    return fault


def clock_skew(draw: random.Random, job: Job) -> Fault:
    offset_ms = draw.choice([-1, 1]) * draw.randint(2, 30)
    return at_rank("clock_skew", draw.randrange(job.ranks), f"offset={offset_ms}ms")


def oversubscription(draw: random.Random, job: Job) -> Fault:
    # A ring crosses between two packed leaves once, which takes more to feel.
    ratio = (
        draw.uniform(2.5, 4) if job.workload == "alltoall" else job.ranks * draw.uniform(0.7, 1.2)
    )
    return Fault(
        "oversubscription", ["--leaf-spine", f"leaves=2,spines=1,oversubscription={ratio:.2f}"]
    )


def path_imbalance(draw: random.Random, _: Job) -> Fault:
    fault = f"path-imbalance:percent={draw.randint(70, 85)}"
    options = ["--leaf-spine", "leaves=2,spines=2,placement=spread", "--fault", fault]
    return Fault("path_imbalance", options, sockets=4)


@dataclasses.dataclass
class Kind:
    make: Callable[[random.Random, Job], Fault]
    workloads: list[str]
    ranks: list[int] = dataclasses.field(default_factory=lambda: [4, 5, 6, 7, 8])


RINGS = ["allreduce", "allgather", "reducescatter", "sendrecv"]
ALL = [*RINGS, "alltoall", "broadcast", "training", "moe"]
# Seeds take these in turn.
KINDS = [
    Kind(slow_link, ALL),
    Kind(straggler, ALL),
    Kind(packet_loss, ALL),
    Kind(slow_receiver, ALL),
    Kind(hang, ALL),
    Kind(slow_link, ALL),
    Kind(straggler, ALL),
    Kind(link_down, ALL),
    Kind(oversubscription, ["alltoall", "allreduce"], [4, 6, 8]),
    Kind(path_imbalance, RINGS, [4, 6, 8]),
    Kind(clock_skew, ALL),
    Kind(slow_link, ALL),
]


@dataclasses.dataclass
class Lab:
    fabscope: Path
    folder: Path

    def run(self, name: str, job: Job, fault: Fault | None = None) -> Report:
        """A run that the folder already holds is only analyzed again."""
        out = self.folder / name
        command = [str(self.fabscope), "analyze", str(out), "--json"]
        environment = dict(os.environ, FABSCOPE_TCP_SOCKETS=str(fault.sockets if fault else 1))
        if out.exists():
            done = subprocess.run(command, capture_output=True, text=True, check=False)
        else:
            command[1:3] = ["run", job.workload, "--np", str(job.ranks), "--out", str(out)]
            command += ["--backend", "host", "--lab", f"{RATE_MBITS}M", "-n", str(job.iterations)]
            command += [*job.options, *(fault.options if fault else [])]
            done = subprocess.run(
                command, capture_output=True, text=True, check=False, env=environment
            )
        if not done.stdout.startswith("{"):
            sys.exit(f"{' '.join(command)} gave no report:\n{done.stderr}")
        report: Report = json.loads(done.stdout)
        return report


def run_trial(lab: Lab, seed: int, wanted: list[str]) -> Trial:
    draw = random.Random(seed)
    kind = KINDS[seed % len(KINDS)]
    workloads = [one for one in kind.workloads if one in wanted] or kind.workloads
    job = draw_job(draw, workloads, kind.ranks)
    fault = kind.make(draw, job)
    return Trial(seed, job, fault, lab.run(f"{seed}-a", job), lab.run(f"{seed}-b", job, fault))


def run_short(lab: Lab) -> bool:
    """Gross faults, and no judgement of times."""
    job = Job("alltoall", 4, ["--size", "3M"], 0.4)
    faults = [
        None,
        at_rank("slow_link", 2, "rate=100M", "tx"),
        at_rank("straggler", 1, "delay=120ms"),
        at_rank("slow_receiver", 3, "rate=100M"),
        at_rank("link_down", 0, "from=0.1s,until=0.5s"),
        Fault("hang", ["--fault", "hang:rank=1,iteration=2", "-T", "1"], 1),
    ]
    for number, fault in enumerate(faults):
        expected = (fault.cause, fault.rank) if fault else (None, None)
        found = first_finding(lab.run(f"short-{number}", job, fault))
        print(f"{fault.options[1] if fault else 'healthy'} -> {name(found)}", flush=True)
        if (found.get("cause"), found.get("rank")) != expected:
            return False
    return True


def name(finding: Report) -> str:
    if not finding:
        return "none"
    place = "" if finding["rank"] is None else f" at {finding['rank']}"
    return f"{finding['cause']}{place} {finding['direction'] or ''}".strip()


def describe(trial: Trial) -> str:
    loss, error = trial.measured_loss, trial.lost_error
    healthy = trial.healthy["job"]
    parts = [
        f"{trial.seed:5} {'ok   ' if trial.is_right else 'WRONG' if trial.counts else 'mild '}",
        f"{trial.job.workload} on {trial.job.ranks}, {' '.join(trial.fault.options)}:",
        "no JCT" if loss is None else f"{loss / healthy['jct_s']:+.0%}",
        f"-> {', '.join(map(name, trial.broken['findings'])) or 'none'}",
        "" if error is None else f"(lost_s {error:+.1%})",
        f"[healthy: {healthy['jct_s'] / healthy['fabric_bound_jct_s']:.2f} of its bound"
        + "".join(f", FALSE {name(finding)}" for finding in trial.healthy["findings"])
        + "]",
    ]
    return " ".join(part for part in parts if part)


def print_matrix(trials: list[Trial]) -> None:
    cells: collections.Counter[tuple[str, str]] = collections.Counter()
    for trial in trials:
        cells["healthy", first_finding(trial.healthy).get("cause", "none")] += 1
        found = first_finding(trial.broken).get("cause", "none")
        if trial.counts or trial.fault.cause == "clock_skew":
            is_misplaced = found == trial.fault.cause and not trial.is_right
            cells[trial.fault.cause, "misplaced" if is_misplaced else found] += 1
    rows = sorted({row for row, _ in cells} - {"healthy"}) + ["healthy"]
    columns = rows[:-1] + sorted({column for _, column in cells} - set(rows))
    print("\nThe fault, by the first finding (columns are numbered as the rows are)")
    titles = [str(rows.index(column) + 1) if column in rows else column for column in columns]
    print(" " * 20 + "".join(f" {title:>3}" for title in titles))
    for number, row in enumerate(rows, 1):
        counts = (f" {cells[row, c] or '.':>{max(len(t), 3)}}" for c, t in zip(columns, titles))
        print(f"{number:2} {row:17}" + "".join(counts))


def judge(trials: list[Trial]) -> bool:
    counted = [trial for trial in trials if trial.counts]
    right = sum(trial.is_right for trial in counted)
    directed = [trial for trial in counted if trial.is_right and trial.fault.direction]
    same_way = sum(first_finding(t.broken)["direction"] == t.fault.direction for t in directed)
    alarms = sum(bool(trial.healthy["findings"]) for trial in trials)
    print(f"\nRight cause and rank in {right} of {len(counted)} trials that lost 10% or more.")
    print(f"Right direction too in {same_way} of the {len(directed)} of those that have one.")
    print(f"A finding in {alarms} of {len(trials)} healthy runs.")
    is_met = right >= LEAST_RIGHT * len(counted) and alarms <= MOST_FALSE_ALARMS * len(trials)
    for cause in ("slow_link", "straggler"):
        errors = [
            abs(trial.lost_error)
            for trial in counted
            if trial.fault.cause == cause and trial.is_right and trial.lost_error is not None
        ]
        if errors:
            close = sum(error <= MOST_LOST_ERROR for error in errors)
            print(
                f"{cause}: lost_s within 15% of the measured loss in {close} of {len(errors)};"
                f" median error {statistics.median(errors):.1%}, worst {max(errors):.1%}."
            )
            is_met &= close == len(errors)
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    built = TOP / "build/bin/fabscope"
    parser.add_argument("--fabscope", type=Path, default=built, help="the program to try")
    parser.add_argument("--trials", type=int, default=72)
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    parser.add_argument("--workloads", nargs="+", choices=ALL, default=ALL, help="to prefer")
    parser.add_argument("--short", action="store_true", help="six fixed runs, as in CI")
    parser.add_argument("--keep", type=Path, help="a folder for the traces, and to reuse them from")
    arguments = parser.parse_args()
    if not shutil.which(arguments.fabscope):
        parser.error(f"there is no {arguments.fabscope}. Build it, or give --fabscope.")
    if arguments.trials < 1:
        parser.error("--trials must be 1 or more.")
    trials = []
    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(arguments.fabscope, arguments.keep or Path(scratch))
        if arguments.short:
            return 0 if run_short(lab) else 3
        for seed in range(arguments.seed, arguments.seed + arguments.trials):
            trials.append(run_trial(lab, seed, arguments.workloads))
            print(describe(trials[-1]), flush=True)
    print_matrix(trials)
    return 0 if judge(trials) else 3


if __name__ == "__main__":
    sys.exit(main())
