"""The first tier of donors: extras that come after the asker in the order, the last first."""

from collections import Counter

from ..base.arrays import Ints, Mask, ints, where
from ..draft.draft import Draft
from ..draft.job import DraftLane
from ..draft.offer import Offer
from ..draft.running_table import NEED, UNIT
from ..model.lanes import Need
from ..model.queues import AMOUNTS
from ..model.schedule import Column
from ..nodes.tag_matching import Shortage
from ..placing.acquire import Loan, rivals
from ..placing.place import Lack
from .clearing import allowed_of, clear_nodes, holdings_of, stop_one_on
from .draft import OrderedDraft
from .many_queues import ManyQueues
from .one_queue import OneQueue
from .order import ONE_BY_ONE, Asker, Order, next_to_give


def order_of(draft: OrderedDraft, asker: Asker | None = None) -> Order:
    """The deal is costly, so it is used only while several leaves compete, counting the asker's."""
    if (quotas := draft.quotas) is None:
        return OneQueue(draft)
    busy = where(quotas.usage[0] * quotas.tree.is_leaf)
    is_alone = len(busy) < 2 and (asker is None or bool((busy == quotas.leaf(asker.asks[0][0])).all()))
    return OneQueue(draft) if is_alone else ManyQueues(draft, quotas)


class Extras:
    def __init__(self, draft: OrderedDraft, asker: Asker | None) -> None:
        """Without an asker, they give way to a max that has been lowered."""
        self._draft, self._asker, self._givers = draft, asker, order_of(draft, asker).givers(asker)

    def relieve(self, draft: Draft, lack: Lack) -> Lack | list[Loan]:
        checkpoint, running = draft.checkpoint(), draft.running
        if lack.cap:
            self._stop_enough(rivals(draft, lack), running.traits[AMOUNTS + lack.cap.resource], lack.cap.excess, None)
        elif shortage := lack.shortage:
            lack = self._free_peers(lack, shortage)
        # A fixed unit that can't have a peer where there is room for it may yet have room made on another node.
        has_other_nodes = not lack.shortage or (not lack.need.floats and lack.shortage.nodes != draft.room.live)
        if self._asker and not lack.cap and has_other_nodes and not draft.journal[checkpoint:]:
            clear_nodes(draft, self._givers, self._asker, lack)
        if not (taken := draft.journal[checkpoint:]):
            return lack
        self._draft.budget.take(draft, on_nodes=taken[0][2] is not None)
        # Without queues, floating units that were not needed find their own way back, by their keys.
        return [[(lane, change, spot)] for lane, change, spot in taken if spot or draft.quotas]

    def _free_peers(self, lack: Lack, shortage: Shortage) -> Lack:
        """Stop extras on the nodes whose peers are short. Returns what is lacking, should it stop none."""
        draft = self._draft
        rows, running = self._in_the_way(rivals(draft, lack), shortage), draft.running
        # Counting first spares a hopeless ask the work of stopping and rolling back.
        if shortage.peers > 1 and (peers := running.extra_peers(self._givers.offered(rows))) < shortage.peers:
            return lack._replace(have=lack.have + peers)
        self._stop_enough(rows, running.table[UNIT], shortage.peers, draft.room.mask(shortage.nodes))
        return lack

    def _in_the_way(self, rows: Ints, shortage: Shortage) -> Ints:
        """These rows, without the fixed lanes that have no unit on the nodes whose peers are short."""
        draft = self._draft
        if shortage.nodes == draft.room.present or not draft.elastic_units.table.size:
            return rows
        useful: Mask = draft.running.table[NEED] > 0
        useful[draft.elastic_units.lanes_on(draft.running, draft.room.mask(shortage.nodes))] = True
        return rows[useful.take(rows)]

    def _stop_enough(self, rows: Ints, sizes: Ints, missing: int, nodes: Mask | None) -> None:
        """Stop units of these lanes, on any of the nodes, until their sizes add up to what is missing."""
        draft, givers = self._draft, self._givers
        while missing > 0 and (row := givers.first_to_give(rows)) is not None:
            if missing > ONE_BY_ONE * sizes.item(row):
                self._stop_a_batch(givers.offered(rows), sizes, missing, nodes)
                return
            if not self._stop(draft.lane_at(row), 1, nodes):
                return
            missing -= sizes.item(row)

    def _stop_a_batch(self, rows: Ints, sizes: Ints, missing: int, nodes: Mask | None) -> None:
        draft, most = self._draft, -(-missing // int(sizes.take(rows).min()))
        listed = next_to_give(self._givers, draft.running, rows, most)
        needed = listed[: int(sizes.take(listed).cumsum().searchsorted(missing)) + 1]
        for row, units in Counter[int](needed.tolist()).items():
            self._stop(draft.lane_at(row), units, nodes)

    def _stop(self, lane: DraftLane, units: int, nodes: Mask | None) -> bool:
        """A fixed lane gives from its newest nodes. Returns whether it had anything there."""
        draft = self._draft
        if lane.need.floats:
            draft.give(lane, -units)
            return True
        rows = lane.rows()
        rows = rows if nodes is None else rows[nodes.take(rows)]
        for node in rows.take((-draft.room.columns[Column.POSITION].take(rows)).argsort()[:units]).tolist():
            stop_one_on(draft, lane, node)
        return len(rows) > 0

    # What `Victims` asks of the extras, when it clears a node of both.

    def on_offer(self, draft: Draft, need: Need) -> Offer:
        running = draft.running
        rows = self._givers.offered(running.with_fixed_extras())
        offer = holdings_of(draft, rows, draft.room.could_hold(need)).one_by_one()
        return allowed_of(self._givers, offer) if len(rows) else offer

    def take_from(self, draft: Draft, lane: DraftLane, node: int) -> bool:
        may_give = lane.extras > 0 and len(self._givers.offered(ints([lane.row]))) > 0
        return may_give and stop_one_on(draft, lane, node)
