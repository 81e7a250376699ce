"""The `peerfold` command with two bugs: in submitting a job named `poison`, and in ending one at its time limit."""

from peerfold.cli.main import main
from peerfold.replica import alarms
from peerfold.replica.handlers import submissions

admit = submissions._admit


def admit_or_crash(update, spec, *rest):
    return {}[spec.id] if spec.id == "poison" else admit(update, spec, *rest)


if __name__ == "__main__":
    submissions._admit, alarms.end = admit_or_crash, lambda *_: 1 // 0
    main()
