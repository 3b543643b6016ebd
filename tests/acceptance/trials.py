#!/usr/bin/env python3
"""Breaks the leaf-spine lab's cables in seeded ways, and checks that `fabscope accept` names them.

Every third trial is healthy. A faulty one is right if it fails, and its findings are exactly the
cables that were broken. It needs root and lldpd.
"""

import argparse
import concurrent.futures
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RANKS, MBITS = 8, 100
KINDS = ("slow uplink", "lossy uplink", "dead uplink", "slow rail", "swap")
# The targets.
MIN_RIGHT, MAX_SECONDS = 19 / 20, 180


def fault_of(draw, kind, spines, uplinks, ranks):
    """Its --fault, and the causes and places that it should give. It takes its place away."""
    direction = draw.choice(["both", "both", "tx", "rx"])
    share = draw.uniform(0.3, 0.84)
    if kind == "slow rail":
        rank = ranks.pop()
        spec = f"slow-link:rank={rank},rate={MBITS * share:.0f}M,direction={direction}"
        return spec, {("slow_link", rank)}
    if kind == "swap":
        one, other = ranks.pop(), ranks.pop()
        return f"swap:rank={one},with={other}", {("miswired", one), ("miswired", other)}
    leaf, spine = uplinks.pop()
    at = f"leaf={leaf},spine={spine}"
    rate = MBITS * RANKS / 2 / spines
    spec, cause = {
        "slow uplink": (
            f"slow-link:{at},rate={rate * share:.0f}M,direction={direction}",
            "slow_link",
        ),
        "lossy uplink": (
            f"loss:{at},percent={draw.uniform(0.5, 5):.1f},direction={direction}",
            "packet_loss",
        ),
        "dead uplink": (draw.choice([f"link-down:{at}", f"loss:{at},percent=100"]), "link_down"),
    }[kind]
    return spec, {(cause, (f"leaf{leaf}", f"spine{spine}"))}


def run_trial(fabscope, folder, seed):
    draw = random.Random(seed)
    per_host, spines = draw.choice([1, 2, 2]), draw.choice([2, 4])
    shape = f"leaves=2,spines={spines},placement={draw.choice(['packed', 'spread'])}"
    kinds = [KINDS[seed % len(KINDS)], *draw.sample(KINDS, draw.choice([0, 0, 1]))]
    # Two leaves' uplinks to one spine lie on the same paths, so each fault has a spine of its own.
    uplinks = [(draw.randrange(2), spine) for spine in draw.sample(range(spines), spines)]
    ranks = draw.sample(range(RANKS), RANKS)
    faults = [fault_of(draw, kind, spines, uplinks, ranks) for kind in kinds if seed % 3]
    flags = ["--ranks-per-host", str(per_host), "--leaf-spine", shape]
    flags += [word for spec, _ in faults for word in ("--fault", spec)]
    command = [fabscope, "accept", "--np", str(RANKS), "--lab", f"{MBITS}M", *flags, "--json"]
    start = time.monotonic()
    done = subprocess.run(
        [*command, "--out", folder / str(seed)], capture_output=True, text=True, check=False
    )
    seconds = time.monotonic() - start
    if done.returncode not in (0, 3):
        sys.exit(f"{seed} ended with status {done.returncode}:\n{done.stderr}")
    report = json.loads(done.stdout)
    found = {
        (one["cause"], tuple(one["link"]) if one["link"] else one["rank"])
        for one in report["findings"]
    }
    is_right = report["passed"] == (not faults) and found == set().union(*(e for _, e in faults))
    missed = [mark["key"] for mark in report["marks"] if mark["met"] is False]
    outcome = "ok" if is_right else f"WRONG {found} {missed}"
    print(f"{seed} {seconds:.0f} s {' '.join(flags[1::2])}: {outcome}", flush=True)
    return bool(faults), is_right, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).resolve().parents[2] / "build/bin/fabscope"
    parser.add_argument("--fabscope", type=Path, default=built, help="the program to try")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    parser.add_argument("--jobs", type=int, default=1, help="trials at once")
    parser.add_argument("--keep", type=Path, help="a new folder for the results")
    given = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        concurrent.futures.ThreadPoolExecutor(given.jobs) as pool,
    ):
        results = list(
            pool.map(
                lambda seed: run_trial(given.fabscope, given.keep or Path(scratch), seed),
                range(given.seed, given.seed + given.trials),
            )
        )
    healthy, faulty = ([ok for kind, ok, _ in results if kind == k] for k in (False, True))
    slowest = max(seconds for *_, seconds in results)
    print(
        f"{sum(healthy)} of {len(healthy)} healthy fabrics passed, and {sum(faulty)} of"
        f" {len(faulty)} faulty ones were named exactly. The slowest took {slowest:.0f} s."
    )
    return not (all(healthy) and sum(faulty) >= MIN_RIGHT * len(faulty) and slowest < MAX_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
