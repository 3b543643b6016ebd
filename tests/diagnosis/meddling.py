"""Does to a job in the lab what `--fault` cannot: stops a rank, or sends beside it."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

SINK = """import socket
peer = socket.create_server(("", 5201)).accept()[0]
while peer.recv(1 << 20): pass"""
SOURCE = """import socket, sys, time
time.sleep(0.05)
peer = socket.create_connection((sys.argv[2], 5201), source_address=(sys.argv[1], 0))
while True: peer.sendall(bytes(1 << 16))"""


def ranks_of(out: Path) -> dict[int, int]:
    """The processes that record into that folder, which only this job does."""
    found = {}
    for spool in out.glob("spool/*-*"):
        pid = int(spool.name.rsplit("-", 1)[1])
        for setting in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
            if setting.startswith(b"OMPI_COMM_WORLD_RANK="):
                found[int(setting.split(b"=")[1])] = pid
    return found


def namespace_of(pid: int) -> list[str]:
    return ["nsenter", "-t", str(pid), "-n"] + ["-U", "--preserve-credentials"] * (os.geteuid() > 0)


def address_of(pid: int, rail: int) -> str:
    command = [*namespace_of(pid), "ip", "-j", "-4", "address", "show", f"rail{rail}"]
    return json.loads(subprocess.check_output(command))[0]["addr_info"][0]["local"]


def has_sent(pid: int) -> bool:
    rows = [row.split() for row in Path(f"/proc/{pid}/net/dev").read_text().splitlines()[2:]]
    return sum(int(row[1]) + int(row[9]) for row in rows if row[0].startswith("rail")) > 2e6


def meddle(job: subprocess.Popen, out: Path, ranks: int, per_host: int, what: dict) -> None:
    """Returns when the job has ended."""
    pids = {}
    while job.poll() is None and not (len(pids) == ranks and any(map(has_sent, pids.values()))):
        time.sleep(0.02)
        pids = pids if len(pids) == ranks else ranks_of(out)
    if "stop" in what:
        time.sleep(0.15)
        for _ in range(what["times"]):
            if not Path(f"/proc/{pids[what['stop']]}").exists():
                break
            os.kill(pids[what["stop"]], signal.SIGSTOP)
            time.sleep(what["for"])
            os.kill(pids[what["stop"]], signal.SIGCONT)
            time.sleep(0.08)
        return
    source, sink = what["from"], what["to"]
    addresses = [address_of(pids[rank], rank % per_host) for rank in (source, sink)]
    others = [
        subprocess.Popen(
            [*namespace_of(pids[rank]), sys.executable, "-Sc", *code], stderr=subprocess.DEVNULL
        )
        for rank, code in ((sink, [SINK]), (source, [SOURCE, *addresses]))
    ]
    while job.poll() is None and Path(f"/proc/{pids[source]}").exists():
        time.sleep(0.02)
    for other in others:
        other.kill()
        other.wait()
