"""A PyTorch job for torchrun that steps for ever.

usage: hanging_job.py FOLDER. While a file ACTION-RANK is there, that rank does otherwise.
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


def while_exists(order: Path, work: bool = False) -> None:
    while order.exists():
        if work:
            order.with_name("checkpoint").write_bytes(bytes(1 << 20))
        time.sleep(0.05)


def main() -> None:
    folder = Path(sys.argv[1])
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    rank = dist.get_rank()
    (folder / f"pid-{rank}").write_text(str(os.getpid()))
    tensor = torch.ones(1 << 16).cuda()
    while_exists(folder / f"late-{rank}")
    while True:
        while_exists(folder / f"skip-{rank}")
        while_exists(folder / f"save-{rank}", work=True)
        if (folder / f"other-{rank}").exists():
            dist.broadcast(tensor, (rank + 1) % dist.get_world_size())
        else:
            dist.all_reduce(tensor)
        torch.cuda.synchronize()
        time.sleep(0.1)


if __name__ == "__main__":
    main()
