"""Draws a job, a fabric and its faults from a seed, for the lab or for the simulator."""

import dataclasses
import random
from pathlib import Path

MODEL = Path(__file__).resolve().parents[2] / "launch/examples/llama-3-8b.json"
LAB_MBITS = 400
RINGS = ["allreduce", "allgather", "reducescatter", "sendrecv"]
BUSY = [*RINGS, "alltoall", "moe", "permutation", "bisection"]
WORKLOADS = [*BUSY, "broadcast", "training", "kv-transfer", "serving", "incast"]


@dataclasses.dataclass
class Fault:
    causes: list[str]  # Any of these is right.
    spec: str = ""  # For --fault; several are set apart by spaces.
    rank: int | None = None
    link: list[str] | None = None
    is_of_host: bool = False
    topology: dict = dataclasses.field(default_factory=dict)  # Keys that it changes.
    meddling: dict = dataclasses.field(
        default_factory=dict
    )  # What is done to the job from outside.

    def __str__(self):
        if self.is_of_host:
            return f"the host of {self.spec.split()[0]}"
        return self.spec or f"{self.causes[0]}{self.topology or self.meddling}"


@dataclasses.dataclass
class Job:
    workload: str
    ranks: int
    per_host: int
    options: str
    topology: dict  # A file's keys, or those of --leaf-spine.
    iterations: int
    sockets: int = 1
    traced: bool = False


@dataclasses.dataclass
class Healthy:
    """What the healthy run showed, which a fault must meet to matter."""

    seconds: float
    ranks: list[int]  # Those whose ports it used.
    uplinks: list[tuple[int, int]]


def lab_job(draw: random.Random, kind: str) -> Job:
    needs_spines = kind in ("uplink", "lossy_uplink", "oversubscription", "path_imbalance")
    workload = draw.choice([*RINGS, "alltoall", "moe"] if needs_spines else WORKLOADS)
    per_host = 1 if needs_spines else draw.choice([1, 1, 2])
    ranks = draw.choice([4, 6, 8] if needs_spines or per_host > 1 else [4, 5, 6])
    if workload in ("kv-transfer", "serving", "bisection", "training") and (ranks // per_host) % 2:
        ranks = 4 * per_host
    topology = {}
    if needs_spines or (per_host == 1 and ranks % 2 == 0 and draw.random() < 0.2):
        placement = draw.choice(["packed", "spread"])
        # With room for any collision, so that a healthy run is one.
        topology = {"leaves": 2, "spines": 2, "oversubscription": 0.5, "placement": placement}
    wire_s = draw.uniform(0.08, 0.14)
    size = wire_s * LAB_MBITS * 1e6 / 8
    if kind in ("slow_link", "loss", "stall") and not topology and draw.random() < 0.25:
        workload = draw.choice(["allreduce", "allgather", "even-alltoall"])
        options = f"--bytes {round(size / 2048)}K --iterations 12 {workload}"
        return Job(workload, 4, 1, options, {}, 12, traced=True)
    iterations = 8
    if workload == "training":
        options = f"{draw.choice(['--pp 2 --micro-batches 2', '--tp 2', '--fsdp'])} --model {MODEL}"
        options, iterations = f"{options} --scale 1/3000 --compute 200s", 4
    elif workload == "moe":
        routing = draw.choice(["uniform --tokens 192", "zipf --tokens 96"])
        options = (
            f"--experts {4 * ranks} --top-k 4 --hidden 2048 --routing {routing} --compute 20ms"
        )
        iterations = 6
    elif workload == "kv-transfer":
        options, iterations = f"--model {MODEL} --context 64", 5
    elif workload == "serving":
        options = f"--model {MODEL} --context 32 --output-tokens 4 --requests 12 --rate 8"
    elif workload in ("permutation", "bisection", "incast"):
        options = f"--size {256 if workload == 'incast' else 1024}K --window 4"
    else:
        hosts = ranks // per_host
        factor = {"allreduce": 2 * (hosts - 1) / hosts / per_host, "sendrecv": 1, "alltoall": 0.8}
        size /= factor.get(workload, 1 / per_host)
        options = f"--size {round(size / 1024)}K --compute {draw.choice([0, 0, 20, 50])}ms"
    sockets = 4 if kind == "path_imbalance" else draw.choice([1, 1, 1, 2])
    if kind == "path_imbalance":
        topology |= {"oversubscription": 0.8, "placement": "spread"}
    return Job(workload, ranks, per_host, options, topology, iterations, sockets)


def simulated_job(draw: random.Random, kind: str) -> Job:
    is_of_switches = kind in ("ecn_off", "ecn_excessive", "lossless_drops", "deadlock")
    needs_spines = kind in (
        "uplink",
        "lossy_uplink",
        "uplink_down",
        "oversubscription",
        "path_imbalance",
    )
    workload = draw.choice(
        ["alltoall", "moe"] if is_of_switches else BUSY if needs_spines else WORKLOADS
    )
    ranks = draw.choice([16, 16, 32, 32, 32, 32, 64, 64, 64, 64, 128, 128, 256, 512])
    if needs_spines or is_of_switches or workload == "incast":
        ranks = max(ranks, 32)
    if workload in ("serving", "moe", "training") or is_of_switches:  # Or it takes many minutes.
        ranks = min(ranks, 128)
    hosts = ranks // 8
    topology = {"line-rate": "400G", "ranks-per-host": 8, "gpu": "h100", "clock-error": "25us"}
    topology["seed"] = draw.randrange(1000)
    if draw.random() < 0.7 and kind != "deadlock":
        per_leaf = max(2, min(hosts // draw.choice([2, 4] if needs_spines else [1, 2]), 16))
        topology |= {"kind": "rail", "ranks-per-leaf": per_leaf, "spines": min(per_leaf, 4)}
    else:
        topology |= {"ranks-per-leaf": 8, "spines": 4}
    if not is_of_switches and draw.random() < 0.25:
        topology["link"] = "infiniband"
    if kind not in ("path_imbalance", "deadlock"):
        topology["balancing"] = draw.choice(["ecmp", "ecmp", "spray"])
    iterations = 4
    if workload == "training":
        layout = draw.choice(["--tp 8", "--tp 8 --pp 2 --micro-batches 2", "--fsdp"])
        options, iterations = f"{layout} --model {MODEL} --scale 1/400 --compute 100ms", 3
    elif workload == "moe":
        routing = draw.choice(["uniform --tokens 192", "zipf --tokens 96"])
        options = (
            f"--experts {2 * ranks} --top-k 8 --hidden 2048 --routing {routing} --compute 50us"
        )
    elif workload == "kv-transfer":
        options = f"--model {MODEL} --context 128"
    elif workload == "serving":
        options = f"--model {MODEL} --context 128 --output-tokens 2 --requests {2 * ranks}"
        options += f" --rate {300 * ranks} --page-size 512K --token-time 1us --decode-time 100us"
    elif workload in ("permutation", "bisection", "incast"):
        options = f"--size {512 if workload == 'incast' else 2048}K --window 4"
    else:
        size = {"allreduce": 48, "alltoall": 16 if ranks > 128 else 12, "sendrecv": 12}
        options = f"--size {size.get(workload, 80)}M --compute {draw.choice([0, 0, 100])}us"
    options += f" --queue-pairs {4 if kind == 'path_imbalance' else draw.choice([1, 1, 2])}"
    return Job(workload, ranks, 8, options, topology, iterations)


def fault_of(draw: random.Random, kind: str, job: Job, healthy: Healthy, in_lab: bool) -> Fault:
    rank = healthy.ranks.pop(draw.randrange(len(healthy.ranks)))
    leaf, spine = draw.choice(healthy.uplinks or [(0, 0)])
    link, uplink = [f"leaf{leaf}", f"spine{spine}"], f"leaf={leaf},spine={spine}"
    mbits = LAB_MBITS if in_lab else 400_000
    way = f"direction={draw.choice(['tx', 'rx', 'both', 'both'])}"
    start = healthy.seconds * draw.uniform(0.1, 0.4)
    spell = f",from={start:.6f}s,until={start + healthy.seconds * draw.uniform(0.4, 0.9):.6f}s"
    when = spell if draw.random() < 0.3 and not job.traced else ""
    percent = f"{draw.uniform(3, 9):.1f}" if in_lab else f"{10 ** draw.uniform(-1.7, -0.3):.3f}"
    rate = f"rate={round(mbits * draw.uniform(0.25, 0.75))}M"
    if kind == "slow_link":
        return Fault([kind], f"slow-link:rank={rank},{rate},{way}{when}", rank)
    if kind == "slow_host":
        first = rank - rank % job.per_host
        specs = (f"slow-link:rank={first + i},{rate},{way}{when}" for i in range(job.per_host))
        return Fault(["slow_link"], " ".join(specs), rank, is_of_host=True)
    if kind == "uplink":
        rate = f"rate={round(mbits * draw.uniform(0.2, 0.6))}M"
        return Fault(["slow_link"], f"slow-link:{uplink},{rate},{way}{when}", link=link)
    if kind == "loss":
        return Fault(["packet_loss"], f"loss:rank={rank},percent={percent},{way}", rank)
    if kind == "lossy_uplink":
        return Fault(["packet_loss"], f"loss:{uplink},percent={percent},{way}", link=link)
    if kind == "link_down":
        return Fault([kind], f"link-down:rank={rank}{spell}", rank)
    if kind == "uplink_down":
        return Fault(["link_down"], f"link-down:{uplink}{spell}", link=link)
    if kind == "straggler":
        delay = healthy.seconds / job.iterations * draw.uniform(0.2, 1)
        return Fault([kind], f"straggler:rank={rank},delay={delay:.6f}s", rank)
    if kind == "slow_receiver":
        return Fault([kind], f"slow-receiver:rank={rank},{rate}{when}", rank)
    if kind == "stalled_receiver":
        how = draw.choice([spell, f",{rate}"])
        return Fault(
            ["pause_spreading", "slow_receiver"], f"stalled-receiver:rank={rank}{how}", rank
        )
    if kind == "hang":
        return Fault([kind], f"hang:rank={rank},from={start:.6f}s", rank)
    if kind == "stall":
        times = draw.choice([1, 1, 4])
        seconds = healthy.seconds * draw.uniform(0.3, 1) / times
        return Fault(
            ["host_stall"], rank=rank, meddling={"stop": rank, "for": seconds, "times": times}
        )
    if kind == "other_traffic":
        # It must stay on its rail.
        other = draw.choice(healthy.ranks) // job.per_host * job.per_host + rank % job.per_host
        other = other if other != rank else (rank + job.per_host) % job.ranks
        return Fault([kind], rank=rank, meddling={"from": rank, "to": other})
    if kind == "path_imbalance":
        return Fault([kind], f"path-imbalance:percent={draw.randint(80, 95)}")
    if kind == "oversubscription":
        return Fault([kind], topology={"oversubscription": draw.choice([3, 4, 6])})
    if kind == "ecn_off":
        return Fault(["ecn_missing"], "ecn-off")
    if kind == "ecn_excessive":
        return Fault([kind], topology={"ecn-min": "4K", "ecn-max": "16K"})
    if kind == "lossless_drops":
        spec = draw.choice(["low-headroom", "wrong-priority"])
        return Fault(["packet_loss"], spec, topology={"buffer": "4M"})
    return Fault(["hang"], "cyclic-dependency:leaf=0,spine=0")


# Seeds take these in turn. A second fault is one of the first few.
AT_RANKS = ["slow_link", "straggler", "slow_link", "loss", "slow_receiver"]
ANYWHERE = [*AT_RANKS, "uplink", "link_down", "slow_link", "lossy_uplink", "uplink", "hang"]
ANYWHERE += ["oversubscription", "path_imbalance"]
IN_LAB = [*ANYWHERE, "stall", "other_traffic", "stall"]
SIMULATED = [*ANYWHERE, "stalled_receiver", "uplink_down", "ecn_off", "stalled_receiver"]
SIMULATED += ["ecn_excessive", "lossless_drops", "deadlock", "slow_host"]


def kinds_of(draw: random.Random, seed: int, in_lab: bool) -> list[str]:
    kinds = IN_LAB if in_lab else SIMULATED
    kind = kinds[seed % len(kinds)]
    has_second = kind in (*AT_RANKS, "uplink", "stalled_receiver") and draw.random() < 0.35
    return [kind, draw.choice(AT_RANKS[:4])] if has_second else [kind]
