"""Stands in for real work: it says when it gets a GPU, and when it gives that up."""

import os
import time

import peerfold


def run(ctx: peerfold.Context) -> None:
    gpu = f"{ctx.node}:{os.environ['CUDA_VISIBLE_DEVICES']}"
    print(f"{time.time():.3f} {ctx.job} takes {gpu}\n", end="")
    ctx.stopping.wait()
    # A job that is preempted has its grace time to save a checkpoint here.
    print(f"{time.time():.3f} {ctx.job} leaves {gpu}\n", end="")
