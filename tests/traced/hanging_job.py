"""A PyTorch job for torchrun that steps for ever, and starts again when its ranks are killed.

usage: hanging_job.py FOLDER. While a file ACTION-RANK is there, that rank does otherwise.
"""

import ctypes
import itertools
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

PR_SET_PDEATHSIG = 1


def while_exists(order: Path, work: bool = False) -> None:
    while order.exists():
        if work:
            order.with_name("checkpoint").write_bytes(bytes(1 << 20))
        time.sleep(0.05)


def train(folder: Path, attempt: int) -> None:
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    store = dist.FileStore(str(folder / f"store-{attempt}"), ranks)
    dist.init_process_group("nccl", store=store, rank=rank, world_size=ranks, device_id=device)
    (folder / f"pid-{rank}").write_text(str(os.getpid()))
    tensor = torch.ones(1 << 16).cuda()
    while_exists(folder / f"late-{rank}")
    while True:
        while_exists(folder / f"skip-{rank}")
        while_exists(folder / f"save-{rank}", work=True)
        if (folder / f"other-{rank}").exists():
            dist.broadcast(tensor, (rank + 1) % ranks)
        else:
            dist.all_reduce(tensor)
        torch.cuda.synchronize()
        time.sleep(0.1)


def main() -> None:
    # Importing PyTorch takes longer than a trial, so each job is a fork.
    for attempt in itertools.count():
        if (child := os.fork()) == 0:
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            train(Path(sys.argv[1]), attempt)
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
            sys.exit(1)


if __name__ == "__main__":
    main()
