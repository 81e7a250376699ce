"""Tables of where fixed lanes have their units, to find donors without visiting jobs."""

from ..base.arrays import Ints, Mask, counts_by, ints, sealed, where, zeros
from .job import DraftLane
from .job_order import JobOrder
from .lane_table import LANE_ID, LaneTable
from .offer import AMOUNTS, COUNT, NODE, PEERS, PERCENT, Holdings, Offer
from .running_table import HELD, LOW, RunningTable

NO_UNITS = sealed(zeros(8, 0))


class UnitTable(LaneTable):
    """It has a column for each lane and node. `offer.py` names the rows."""

    def _columns_of(self, lane_id: int, lane: DraftLane) -> Ints:
        counts = counts_by(lane.rows(), 1)
        nodes, amounts = where(counts > 0), dict(lane.need.resources)
        unit = [lane.job.demand.percentage, lane.need.peers, *(amounts.get(name, 0) for name in AMOUNTS)]
        columns = zeros(len(NO_UNITS), len(nodes))
        columns[LANE_ID], columns[NODE], columns[COUNT] = lane_id, nodes, counts.take(nodes)
        columns[PERCENT:] = ints(unit)[:, None]
        return columns

    def lanes_on(self, running: RunningTable, nodes: Mask) -> Ints:
        """The rows in the running table of the lanes with a unit on one of the nodes."""
        return self.rows_in(running)[nodes.take(self.table[NODE])]

    def nodes_of(self, running: RunningTable, lanes: Mask) -> Ints:
        return self.table[NODE, lanes.take(self.rows_in(running))]

    def holdings(self, running: RunningTable, rows: Ints, nodes: Mask) -> Holdings:
        """What the lanes in these rows have on these nodes."""
        table, owners = self.of_lanes(running, rows)
        holdings = Holdings(table, rows.take(owners))
        return holdings if nodes.take(holdings.nodes).all() else holdings.only(nodes.take(holdings.nodes))

    def units(self, running: RunningTable, lanes: Mask, nodes: Mask, keys: Ints) -> Offer:
        """The units that these lanes have on these nodes, each with its lane's key."""
        offer = self.holdings(running, where(lanes), nodes).one_by_one()
        return offer._replace(keys=keys.take(offer.lanes))

    def extras(self, running: RunningTable, lanes: Mask, nodes: Mask, job_order: JobOrder) -> Offer:
        """The `units` that could go without a job losing its minimum, each with the latest key that it might have."""
        offer = self.units(running, lanes, nodes, running.gives)
        keys = offer.keys - offer.behind * job_order.least_steps(offer.table[PEERS], offer.table[PERCENT])
        spare = (running.table[HELD] - running.table[LOW]).take(offer.lanes)
        return offer._replace(keys=keys).only(offer.behind * offer.table[PEERS] < spare)
