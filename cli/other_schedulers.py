"""What to type here for a command or an option of Slurm, Kubernetes or Nomad."""

from collections.abc import Sequence
from itertools import takewhile

_COMMANDS = {
    "run": ["srun"],
    "run --detach": ["sbatch"],
    "submit": ["apply", "create", "deploy"],
    "jobs --state waiting,running": ["squeue"],
    "jobs": ["sacct", "ls", "list", "ps"],
    "usage": ["sreport"],
    "nodes": ["sinfo"],
    "status": ["get", "describe", "job", "scontrol"],
    "kill": ["scancel", "cancel", "delete", "stop"],
    "rollback": ["revert", "undo"],
}
_OPTIONS_OF_RUN = {
    "--resource gpu=N": ["--gres", "--gpu", "--gpus", "--gpus-per-task"],
    "--resource cpu=N": ["--cpu", "--cpus", "--cpus-per-task"],
    "--resource memory=SIZE": ["--mem", "--memory"],
    "--peers N": ["--ntasks", "--replicas", "--count"],
    "--time-limit DURATION": ["--time"],
    "--items N": ["--array"],
    "--queue QUEUE": ["--partition", "--account"],
    "--id JOB": ["--job-name", "--name"],
    "--depends-on JOB": ["--dependency"],
    "--tag TAG": ["--constraint"],
    "--node NODE": ["--nodelist"],
    "--cwd DIR": ["--chdir"],
    "--env NAME=VALUE": ["--export"],
}


def advice_on(arguments: Sequence[str]) -> str | None:
    """None unless the command line has such a word. The parser would only offer one that is spelt alike."""
    command = arguments[0] if arguments else ""
    if ours := _translated(command, _COMMANDS):
        return f"there is no command {command}; use `peerfold {ours}`"
    if command != "run":
        return None
    for argument in takewhile(lambda each: each != "--", arguments):
        option = argument.partition("=")[0]
        if ours := _translated(option, _OPTIONS_OF_RUN):
            return f"run has no option {option}; use {ours}, or put it after -- if it is your program's"
    return None


def _translated(word: str, table: dict[str, list[str]]) -> str | None:
    return next((ours for ours, theirs in table.items() if word in theirs), None)
