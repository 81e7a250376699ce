"""A shard: it does its part of the work until it is asked to stop."""

import peerfold


def run(ctx: peerfold.Context) -> None:
    version = ctx.params.get("version", "v1")
    ctx.ready()  # a rollout goes on to the next shard only now
    while not ctx.stopping:
        print(f"shard {ctx.slot} of {ctx.size}, {version}, works on {ctx.node} with token {ctx.token}")
        ctx.stopping.wait(ctx.params["pause"])
