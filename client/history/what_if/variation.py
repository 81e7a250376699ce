"""What is to be different, and how that changes the commands of the real history."""

from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from operator import getitem

from attrs import evolve, fields, frozen

from ....replica import limits
from ....replica.language.commands import CONFIGURE, SIGNATURE, AboutNode, Command, Configure, Join, Leave, Upgrade
from ....replica.language.schema import Invalid, suggestion
from ....replica.language.versions import refuse_newer
from ....replica.rules import RULES, newest_rules
from ....replica.state import Replica
from ....scheduler.model.machine import MAX_NODES, Machine
from ....scheduler.model.task import Placement


@frozen(kw_only=True)
class Variation:
    settings: Configure
    """They hold throughout, whatever the real history configures. So do its `rules`, if it has any."""
    placement: Placement | None
    """Of every job, even one that names its own."""
    added: Mapping[str, int]
    """By real node, how many more there are like it."""
    removed: frozenset[str]

    def check_rules(self, start: Replica) -> None:
        if (rules := self.settings.rules) is None:
            return
        if rules not in RULES:
            raise Invalid(f"there is no rules version {rules}: this release knows 1 to {newest_rules()}")
        if rules < start.settings.rules:
            state = f"the log is at rules version {start.settings.rules} by offset {start.offset}"
            raise Invalid(f"{state}, so a what-if under version {rules} has to begin earlier")

    def check_nodes(self, known: Collection[str]) -> None:
        for node in [*self.added, *sorted(self.removed)]:
            if node not in known:
                hint = suggestion(node, known) if known else "it has none at all"
                raise Invalid(f"the history has no node {node}; {hint}")
        if sum(self.added.values()) >= MAX_NODES:
            raise Invalid(f"a cluster has at most {MAX_NODES:,} nodes")

    def copies_of(self, model: Machine) -> Iterator[Join]:
        for number in range(1, self.added.get(model.name, 0) + 1):
            yield Join.offering(evolve(model, name=with_suffix(model.name, f"+{number}")), rules=newest_rules())

    def applied_to(self, command: Command, rules: int) -> Command | None:
        """A real command that is about no job, as it is sent under these rules. None if it is left out."""
        match command:
            case Join() | Leave() | AboutNode() if command.node in self.removed:
                return None
            case Join():
                return evolve(command, process=None, lease=None, rules=newest_rules())
            case Upgrade() if self.settings.rules or command.rules <= rules:
                return None
            case Configure():
                names = (field.name for field in fields(Configure) if field.name not in SIGNATURE)
                overridden = [name for name in names if getattr(self.settings, name) is not None]
                return evolve(command, **dict.fromkeys(["rules", *overridden]))
            case _:
                return command


def with_suffix(name: str, suffix: str) -> str:
    """Short enough for any name, even that of a job with a schedule."""
    return name[: limits.SCHEDULED_NAME_LENGTH - len(suffix)] + suffix


def split_settings(settings: Configure, rules: int) -> tuple[Configure, list[str]]:
    """The settings that a rules version has, and for each of the others why it lacks that."""
    table, too_new = CONFIGURE.write(settings), list[str]()
    while True:
        try:
            refuse_newer(Configure, table, rules)
            return CONFIGURE.read(table), too_new
        except Invalid as invalid:
            too_new.append(str(invalid))
            *outer, last = invalid.path
            del reduce(getitem, outer, table)[last]
