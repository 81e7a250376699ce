"""Fits a small network with DistributedDataParallel. It knows nothing of peerfold, and runs under torchrun as well."""

import os
import socket
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

STEPS, STEPS_A_CHECKPOINT = 150, 10


def private_store() -> dist.TCPStore:
    """The store at which the ranks meet has no password, and would listen on every interface. This one is reused."""
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    return dist.TCPStore(address, port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach())


def batch(step: int, rank: int) -> tuple[torch.Tensor, torch.Tensor]:
    """It depends on nothing else, so a run that resumes ends with the same weights as one that never stopped."""
    time.sleep(0.02)  # stands in for reading real data
    inputs = torch.randn(64, 8, generator=torch.Generator().manual_seed(step * dist.get_world_size() + rank))
    return inputs, inputs.sum(dim=1, keepdim=True).tanh()


def save(state: dict[str, object], checkpoint: Path) -> None:
    """Whole or not at all, since a machine may die at any moment."""
    torch.save(state, partial := checkpoint.with_suffix(".partial"))
    partial.replace(checkpoint)


def train(checkpoint: Path) -> None:
    rank, first_step = dist.get_rank(), 0
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    if checkpoint.exists():
        state = torch.load(checkpoint)
        network.load_state_dict(state["weights"])
        first_step = state["step"]
    model = DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    print(f"rank {rank} of {dist.get_world_size()} starts at step {first_step}", flush=True)

    for step in range(first_step, STEPS):
        inputs, targets = batch(step, rank)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
        if rank == 0 and (step + 1) % STEPS_A_CHECKPOINT == 0:
            save({"step": step + 1, "weights": network.state_dict()}, checkpoint)

    total = sum(weights.abs().sum().item() for weights in network.parameters())
    print(f"rank {rank} ends with weights of {total:.6f}", flush=True)


if __name__ == "__main__":
    hosts_store = os.environ["RANK"] == "0" and "TORCHELASTIC_RUN_ID" not in os.environ  # torchrun has its own
    store = private_store() if hosts_store else None
    dist.init_process_group("gloo")
    train(Path(sys.argv[1]))
    dist.destroy_process_group()
