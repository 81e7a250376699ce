"""One trial of a sweep over learning rates. It may be cut short at any moment, and is then run again."""

import json
import time
from pathlib import Path


def run(ctx):
    rate, guess = 0.002 * (ctx.item + 1), 0.0
    print(f"rate {rate:.3f} on {ctx.node}")
    for _ in range(ctx.params["steps"]):
        if ctx.stopping:
            return
        guess -= rate * 2 * (guess - 3)
        time.sleep(0.01)  # in place of real work
    loss = (guess - 3) ** 2
    print(f"loss {loss:.4f}")

    # No other run of the item has this token, and a rename shows a file whole or not at all.
    (results := Path("results")).mkdir(exist_ok=True)
    partial = results / f".{ctx.item}.{ctx.token}"
    partial.write_text(json.dumps({"rate": rate, "loss": loss}) + "\n")
    partial.replace(results / f"{ctx.item}.json")
