#!/usr/bin/env python3
"""Breaks the lab or a simulated fabric in seeded ways, and checks what the diagnosis says.

A trial runs one job healthy, with each of its faults, and with both if it has two. What a fault
cost is measured between those runs. The analysis is not told of the faults.
"""

import argparse
import collections
import concurrent.futures
import csv
import dataclasses
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import draws
from draws import Fault, Job
from meddling import meddle

# The targets.
MIN_LOSS = 0.10
MIN_RIGHT = 0.95
MAX_MISPLACED = 0.02
MAX_FALSE_ALARMS = 1 / 20
MAX_LOST_ERROR = 0.15
MIN_CLOSE = 0.90


@dataclasses.dataclass
class Bench:
    fabscope: Path
    folder: Path
    in_lab: bool
    is_blind: bool

    def command(self, out: Path, job: Job, faults: list[Fault]) -> list[str]:
        specs = [spec for fault in faults for spec in fault.spec.split()]
        topology = dict(job.topology)
        for fault in faults:
            topology |= fault.topology
        if job.traced:
            program = self.fabscope.with_name("fabscope-traced-lab")
            return [program, out, "4", f"{draws.LAB_MBITS}M", *specs, "--", *job.options.split()]
        words = [job.workload, "--np", str(job.ranks), "--out", out, *job.options.split(), "--json"]
        words += [word for spec in specs for word in ("--fault", spec)]
        words += ["-T", "1"] if any(spec.startswith("hang") for spec in specs) else []
        words += ["-n", str(job.iterations), "-w", "1", "-c", "0"] * (job.workload != "serving")
        if not self.in_lab:
            file = out.with_suffix(".toml")
            file.write_text("".join(f"{key} = '{value}'\n" for key, value in topology.items()))
            return [self.fabscope, "simulate", *words, "--topology", file]
        words += ["--backend", "host", "--lab", f"{draws.LAB_MBITS}M"]
        words += ["--ranks-per-host", str(job.per_host)]
        shape = ",".join(f"{key}={value}" for key, value in topology.items())
        return [self.fabscope, "run", *words, *(["--leaf-spine", shape] if shape else [])]

    def run(self, name: str, job: Job, faults: list[Fault]) -> dict:
        """A run that the folder already holds is only analyzed again."""
        out = self.folder / name
        answer, log = out.with_suffix(".json"), out.with_suffix(".log")
        is_new = not out.exists()
        if is_new:
            environment = dict(os.environ, FABSCOPE_TCP_SOCKETS=str(job.sockets))
            with answer.open("w") as stdout, log.open("w") as stderr:
                command = self.command(out, job, faults)
                print(*command, file=stderr, flush=True)
                process = subprocess.Popen(command, stdout=stdout, stderr=stderr, env=environment)
                for fault in faults:
                    if fault.meddling:
                        meddle(process, out, job.ranks, job.per_host, fault.meddling)
                process.wait()
        if not is_new or job.traced or self.is_blind:
            answer.write_text(self.analyze(out, job))
        if '"findings"' not in answer.read_text():
            sys.exit(f"{name} gave no report:\n{log.read_text()}")
        return json.loads(answer.read_text())

    def analyze(self, out: Path, job: Job) -> str:
        with tempfile.TemporaryDirectory() as bare:
            for trace in out.glob("*.h5"):
                (Path(bare) / trace.name).symlink_to(trace.resolve())
            command = [self.fabscope, "analyze", bare if self.is_blind else out, "--json"]
            command += ["--line-rate", f"{draws.LAB_MBITS}M"] * job.traced
            return subprocess.run(command, capture_output=True, text=True, check=False).stdout

    def places_used(self, name: str, job: Job) -> tuple[list[int], list[tuple[int, int]]]:
        """The ranks' links and the uplinks that carried over 5% of the busiest one's bytes."""
        if job.traced:
            return list(range(job.ranks)), []
        last = {}
        with (self.folder / name / "switch-counters.csv").open() as file:
            for row in csv.DictReader(file):
                if row["counter"] == "bytes" and row["switch"].startswith("leaf"):
                    last[row["switch"][4:], row["port"], row["direction"]] = int(row["value"])
        used = sorted({key[:2] for key, value in last.items() if value > max(last.values()) / 20})
        return (
            [int(port[4:]) for _, port in used if port.startswith("port")],
            [(int(leaf), int(port[2:])) for leaf, port in used if port.startswith("up")],
        )


def time_of(report: dict, job: Job) -> float | None:
    """What a fault makes longer. None if the job never ended."""
    if not report["complete"]:
        return None
    if job.traced:
        return sum(row["time_s"]["mean"] * row["iterations"] for row in report["collectives"])
    if job.workload == "serving":
        return report["serving"][0]["ttft_s"]["mean"]
    return report["job"]["jct_s"]


def is_at(place: dict, fault: Fault, job: Job) -> bool:
    if "from" in fault.meddling:
        hosts = (fault.rank // job.per_host, fault.meddling["to"] // job.per_host)
        return place["rank"] is not None and place["rank"] // job.per_host in hosts
    if fault.is_of_host:
        return (
            place["rank"] is not None
            and place["rank"] // job.per_host == fault.rank // job.per_host
        )
    return place["rank"] == fault.rank and place["link"] == fault.link


def is_misplaced(findings: list[dict], faults: list[Fault], job: Job) -> bool:
    """Whether one names a healthy rank or link, without a faulty one as its alternative."""
    has_slow_host = any(fault.is_of_host for fault in faults)
    return any(one["ranks"] and not has_slow_host for one in findings) or any(
        (one["rank"] is not None or one["link"])
        and not any(
            is_at(place, fault, job) for place in (one, *one["alternatives"]) for fault in faults
        )
        for one in findings
    )


def name_of(finding: dict) -> str:
    places = [
        "-".join(place["link"]) if place["link"] else str(place["rank"])
        for place in (finding, *finding["alternatives"])
        if place["link"] or place["rank"] is not None
    ]
    cause = finding["cause"] + " across the host of" * bool(finding["ranks"])
    return f"{cause} {'|'.join(dict.fromkeys(places))} {finding['lost_s']:.3g}"


def run_trial(bench: Bench, seed: int) -> tuple[collections.Counter, str]:
    draw = random.Random(seed)
    kinds = draws.kinds_of(draw, seed, bench.in_lab)
    job = (draws.lab_job if bench.in_lab else draws.simulated_job)(draw, kinds[0])
    healthy = bench.run(f"{seed}-healthy", job, [])
    usual = time_of(healthy, job)
    seen = draws.Healthy(
        healthy["job"]["jct_s"] or usual, *bench.places_used(f"{seed}-healthy", job)
    )
    kinds = kinds[:1] if job.traced or len(seen.ranks) < 2 else kinds
    faults = [draws.fault_of(draw, kind, job, seen, bench.in_lab) for kind in kinds]
    broken = bench.run(f"{seed}-broken", job, faults)
    alone = [broken]
    if len(faults) > 1:
        alone = [bench.run(f"{seed}-only{i}", job, [fault]) for i, fault in enumerate(faults)]
    *losses, total = (
        None if (time := time_of(each, job)) is None else time - usual for each in (*alone, broken)
    )

    # Flows that collide under ECMP, or converge on a receiver, lose time on a sound fabric too.
    alarms = [
        one for one in healthy["findings"] if one["cause"] not in ("path_imbalance", "incast")
    ]
    counts = collections.Counter(healthy=1, alarms=bool(alarms))
    counts["congested"] = len(alarms) < len(healthy["findings"])
    inherent = ["incast"] * counts["congested"]
    strays = is_misplaced(
        [one for one in broken["findings"] if one["cause"] not in inherent], faults, job
    )
    notes = []
    for fault, loss in zip(faults, losses):
        # A rare loss may strike in the run that has it alone, and miss the one that is analyzed.
        if any(each is not None and each < MIN_LOSS * usual for each in (loss, total)):
            notes.append(f"mild {fault}")
            continue
        found = [one for one in broken["findings"] if one["cause"] in fault.causes]
        right = [one for one in found if is_at(one, fault, job)]
        is_among = any(is_at(other, fault, job) for one in found for other in one["alternatives"])
        counts.update(faults=1, right=bool(right), among=is_among and not right)
        note = "ok" if right else "AMONG" if is_among else "WRONG"
        if not right and None not in (*losses, total):
            counts["hidden"] += len(faults) > 1 and loss + total - sum(losses) < MIN_LOSS * usual
        if right and None not in (*losses, total) and job.workload != "serving":
            # One of two costs from what it adds to a healthy run to what it adds to the other.
            lost = sum(one["lost_s"] for one in right)
            if fault.causes[0] in ("path_imbalance", "oversubscription"):
                lost -= sum(one["lost_s"] for one in healthy["findings"])
            nearest = sorted([loss, lost, loss + total - sum(losses)])[1]
            error = lost / nearest - 1 if nearest > 0 else -1
            counts.update(costed=1, close=abs(error) <= MAX_LOST_ERROR)
            note += f" {'FAR' * (abs(error) > MAX_LOST_ERROR)}{error:+.0%}"
        notes.append(f"{note} {fault} ({'stopped' if loss is None else f'{loss / usual:+.0%}'})")
    counts["misplaced"] = strays and counts["faults"] > 0
    fabric = [job.topology.get(key) for key in ("kind", "link", "balancing", "placement")]
    line = f"{seed} {'traced ' * job.traced}{job.workload} {job.ranks}/{job.per_host}"
    line += f" {' '.join(filter(None, fabric))}: {'; '.join(notes)}"
    line += f" -> {'MISPLACED ' * strays}{', '.join(map(name_of, broken['findings']))}"
    return counts, line + "".join(f" [FALSE {name_of(one)}]" for one in alarms)


def judge(counts: collections.Counter) -> bool:
    print(
        f"\nOf {counts['faults']} faults that cost 10% or more, {counts['right']} had the right"
        f" cause and place, and {counts['among']} more had it as an alternative."
        f" Of those missed, {counts['hidden']} added under 10% to a worse fault."
        f"\n{counts['misplaced']} trials named a healthy rank or link without the true one."
        f"\nlost_s was within 15% for {counts['close']} of {counts['costed']}."
        f"\n{counts['alarms']} of {counts['healthy']} healthy runs had a finding, apart from"
        f" {counts['congested']} with ECMP collisions or incast."
    )
    return (
        counts["right"] >= MIN_RIGHT * counts["faults"]
        and counts["misplaced"] <= MAX_MISPLACED * counts["faults"]
        and counts["close"] >= MIN_CLOSE * counts["costed"]
        and counts["alarms"] <= MAX_FALSE_ALARMS * counts["healthy"]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).resolve().parents[2] / "build/bin/fabscope"
    parser.add_argument("where", choices=["lab", "simulator"])
    parser.add_argument("--fabscope", type=Path, default=built, help="the program to try")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    parser.add_argument(
        "--blind", action="store_true", help="no topology, paths or switch counters"
    )
    parser.add_argument("--keep", type=Path, help="a folder for the traces, and to reuse them from")
    arguments = parser.parse_args()
    if not shutil.which(arguments.fabscope):
        parser.error(f"there is no {arguments.fabscope}. Build it, or give --fabscope.")
    if arguments.trials < 1:
        parser.error("--trials must be 1 or more.")
    in_lab = arguments.where == "lab"
    counts = collections.Counter()
    with (
        tempfile.TemporaryDirectory() as scratch,
        concurrent.futures.ThreadPoolExecutor(1 if in_lab else os.cpu_count()) as pool,
    ):
        bench = Bench(arguments.fabscope, arguments.keep or Path(scratch), in_lab, arguments.blind)
        bench.folder.mkdir(exist_ok=True)
        seeds = range(arguments.seed, arguments.seed + arguments.trials)
        for own, line in pool.map(lambda seed: run_trial(bench, seed), seeds):
            counts.update(own)
            print(line, flush=True)
    return 0 if judge(counts) else 3


if __name__ == "__main__":
    sys.exit(main())
