"""A shard: it does its part of the work until it is asked to stop."""

import peerfold


def run(ctx: peerfold.Context) -> None:
    ctx.ready()
    while not ctx.stopping:
        print(f"shard {ctx.slot} of {ctx.size} works on {ctx.node} with token {ctx.token}")
        ctx.stopping.wait(ctx.params["pause"])
