"""A PyTorch job for torchrun, which knows nothing of fabscope: collectives, DDP and FSDP2.

On the CUDA double PyTorch's own kernels do nothing, so checked tensors are made on the CPU.
"""

import os

import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

WIDTH = 3 << 16


class Scale(torch.nn.Module):
    """A layer without a matrix product, which would take cuBLAS."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(WIDTH))
        self.register_buffer("statistics", torch.ones(1000))  # DDP broadcasts it at each step.

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.weight


def filled(count: int, value: float) -> torch.Tensor:
    return torch.full((count,), float(value)).cuda()


def expect(tensor: torch.Tensor, *values: float) -> None:
    """Its equal parts hold these values."""
    wanted = torch.tensor(values, dtype=tensor.dtype)
    torch.testing.assert_close(tensor.cpu(), wanted.repeat_interleave(len(tensor) // len(values)))


def collectives(rank: int, ranks: int) -> None:
    own, whole = filled(WIDTH, rank), filled(ranks * WIDTH, -1)
    dist.all_gather_into_tensor(whole, own)
    expect(whole, *range(ranks))
    dist.reduce_scatter_tensor(own, whole)
    expect(own, rank * ranks)
    dist.all_reduce(own, dist.ReduceOp.AVG)
    expect(own, sum(range(ranks)))
    for root in range(ranks):
        own = filled(WIDTH, rank)
        dist.broadcast(own, root)
        expect(own, root)
    # Parts of unequal size, which PyTorch gathers with a group of broadcasts.
    parts = [filled((root + 1) * 1000, -1) for root in range(ranks)]
    dist.all_gather(parts, filled((rank + 1) * 1000, rank))
    for root, part in enumerate(parts):
        expect(part, root)
    dist.barrier()
    # On a communicator of its own, as experts have.
    dist.all_to_all_single(whole, filled(ranks * WIDTH, rank), group=dist.new_group())
    expect(whole, *range(ranks))


def train(model: torch.nn.Module) -> None:
    for _ in range(3):
        model(filled(WIDTH, 1)).sum().backward()


def layers() -> torch.nn.Sequential:
    return torch.nn.Sequential(*[Scale() for _ in range(4)]).cuda()


def main() -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    collectives(dist.get_rank(), dist.get_world_size())

    train(torch.nn.parallel.DistributedDataParallel(layers(), bucket_cap_mb=1))

    sharded = layers()
    for part in [*sharded, sharded]:
        fully_shard(part, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    train(sharded)

    torch.cuda.synchronize()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
