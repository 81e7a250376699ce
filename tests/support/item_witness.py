"""Records a worker of an array, and then becomes the command that follows the folder in its arguments.

The lock on the item's file lasts until that has died. So if it is taken, two workers of the item are alive at once.
"""

import fcntl
import json
import os
import sys
import time

folder, *command = sys.argv[1:]
me = {key: os.environ[f"PEERFOLD_{key.upper()}"] for key in ("job", "node")}
me |= {key: int(os.environ[f"PEERFOLD_{key.upper()}"]) for key in ("item", "token")}
me |= {"pid": os.getpid(), "time": time.monotonic(), "overlap": False}
os.set_inheritable(lock := os.open(f"{folder}/{me['job']}.{me['item']}.lock", os.O_CREAT | os.O_RDWR), True)
try:
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    me["overlap"] = True
os.write(os.open(f"{folder}/items.jsonl", os.O_CREAT | os.O_WRONLY | os.O_APPEND), json.dumps(me).encode() + b"\n")
os.execvp(command[0], command)
