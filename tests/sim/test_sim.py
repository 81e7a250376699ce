from collections import Counter

import pytest
from attrs import evolve

from peerfold.reactions import code, duties, lease, preview, requests, starting, step, tending, watch, work
from peerfold.replica import budget
from peerfold.replica.handlers import items, membership
from peerfold.replica.items import Array
from peerfold.replica.language.commands import Evict, Leave
from peerfold.replica.rules import RULES, newest_rules
from peerfold.sim import process
from peerfold.sim.faults import FAULTS
from peerfold.sim.run import simulate

from support.cluster import cli


@pytest.mark.parametrize("first", [0, pytest.param(100, marks=pytest.mark.slow)])
def test_every_promise_holds_under_every_kind_of_fault(first):
    results = [simulate(seed) for seed in range(first, first + 100)]
    assert {result.seed: result.broken for result in results if result.broken} == {}
    assert set(sum((result.faults for result in results), Counter())) == set(FAULTS)
    assert sum(result.evictions for result in results) > 20


@pytest.mark.parametrize("seed", [1075, 2587])
def test_a_rollout_may_take_a_slot_in_the_entry_that_reports_it_unready(seed):
    assert simulate(seed).broken is None


def test_a_seed_gives_the_same_run_in_another_process():
    shown = cli("sim", "--seed", 3, env={"PYTHONHASHSEED": "99"}).stdout.splitlines()
    assert shown[:-1] == simulate(3).story != simulate(4).story


def replace_handler(patch, command, handler):
    rules = RULES[newest_rules()]
    patch.setitem(RULES, rules.version, evolve(rules, handlers={**rules.handlers, command: handler}))


def release_before_the_worker_is_dead(patch):
    stop = tending._stop

    def hasty(draft, slot, run):
        stop(draft, slot, run)
        draft.runs[slot] = evolve(run, phase=work.Phase.OVER, report=work.report_of(slot, run.token))

    patch.setattr(tending, "_stop", hasty)


def evict_too_soon(patch):
    patch.setattr(watch, "patience", lambda length: length * 9 // 10)


def count_the_lease_from_the_latest_sending(patch):
    patch.setattr(step, "renewed", lambda own, me, accepted: lease.renewed(own, me, own.beats))


def accept_any_eviction(patch):
    def careless(update, command):
        last = update.beats.get(command.node)
        membership.evict(update, evolve(command, heartbeat=last.offset if last else 0))

    replace_handler(patch, Evict, careless)


def keep_the_timers_running_through_an_outage(patch):
    patch.setattr(lease.Lease, "in_contact", lambda *_: True)


def ask_only_once(patch):
    ask = requests.Requests.ask

    def once(self, command, slot, report):
        if (key := (command.name, slot, report.token or 0)) in self._earlier:
            self.asked_at[key] = self._now
        else:
            ask(self, command, slot, report)

    patch.setattr(requests.Requests, "ask", once)


def reuse_a_released_token(patch):
    def forget(work, event, now):
        return evolve(work, runs=work.runs.discard(event.slot)), []

    patch.setattr(step, "on_gone", forget)


def start_without_waiting_for_the_peer(patch):
    patch.setattr(duties.Duty, "uses", lambda duty: ())


def forget_what_is_down_already(patch):
    patch.setattr(budget.Budget, "unavailable", lambda _: 0)


def wait_for_the_fold(patch):
    patch.setattr(step, "last_sure_beat", lambda me, replica, unfolded: preview.last_sure_beat(me, replica, ()))


def trust_heartbeats_past_an_eviction(patch):
    def credulous(me, replica, unfolded):
        return preview.last_sure_beat(me, replica, [each for each in unfolded if not isinstance(each.command, Evict)])

    patch.setattr(step, "last_sure_beat", credulous)


def send_no_heartbeat_until_the_join_is_folded(patch):
    patch.setattr(step, "may_be_member", lambda me, replica, unfolded: me.is_member(replica))


def count_a_fetched_heartbeat_as_contact(patch):
    patch.setattr(step, "renewed", lambda own, me, accepted: lease.renewed(lease.heard(own, accepted), me, accepted))


def lag_for_ever(patch):
    patch.setattr(process, "MAX_LAG", 1 << 40)


def report_a_crash_before_the_workers_are_dead(patch):
    crash = process.Process.crash
    patch.setattr(process.Process, "crash", lambda self, **times: (self.report_crash(), crash(self, **times)))


def let_a_crash_report_remove_any_process(patch):
    def careless(update, command):
        present = update.members.get(command.node)
        membership.leave(update, evolve(command, process=present and present.process))

    replace_handler(patch, Leave, careless)


def start_on_the_ports_of_any_claim(patch):
    start = starting.Starter._start_if_able

    def careless(self, slot, token, duty):
        if location := self._replica.claims[slot].location:
            self._draft.reserved[slot] = work.Reserved(duty.task.ports, location.ports)
        start(self, slot, token, duty)

    patch.setattr(starting.Starter, "_start_if_able", careless)


def keep_a_worker_whose_neighbour_has_moved(patch):
    patch.setattr(tending, "_what_has_moved", lambda *_: None)


def ignore_a_failed_check(patch):
    patch.setattr(step, "on_unhealthy", lambda state, event: state)


def take_a_stopped_item_for_a_success(patch):
    patch.setattr(Array, "after_interruption", Array.after_success)


def hand_out_items_that_an_earlier_job_still_runs(patch):
    for module in items, starting:
        patch.setattr(module, "items_on_offer", lambda state, job, task: job.arrays[task].waiting)


def start_without_waiting_for_the_code(patch):
    patch.setattr(code.Codes, "awaits", lambda *_: False)


RARE = {accept_any_eviction: 95, start_on_the_ports_of_any_claim: 130}
"""About one seed in 300 shows these, so the search begins near one that does."""


@pytest.mark.parametrize(
    ("break_a_rule", "faults", "symptom"),
    [
        (release_before_the_worker_is_dead, [], "two live workers"),
        (evict_too_soon, [], "evicted while a worker of its lived"),
        (count_the_lease_from_the_latest_sending, [], "evicted while a worker of its lived"),
        (accept_any_eviction, ["storm"], "evicted while a worker of its lived"),
        (keep_the_timers_running_through_an_outage, [], "though it had no fault of its own"),
        (ask_only_once, [], "does not run two leases after"),
        (reuse_a_released_token, [], "the token of"),
        (start_without_waiting_for_the_peer, [], "more workers than it has peers"),
        (forget_what_is_down_already, [], "over their job's budget"),
        (wait_for_the_fold, ["costly_entry"], "lost its lease, though it could read and append"),
        (trust_heartbeats_past_an_eviction, ["evict_unawares"], "two live workers"),
        (send_no_heartbeat_until_the_join_is_folded, ["costly_join"], "though it had no fault of its own"),
        (count_a_fetched_heartbeat_as_contact, ["costly_entry"], "while it is busy folding"),
        (start_on_the_ports_of_any_claim, ["garble", "resubmit"], "a port that its node has not reserved"),
        (keep_a_worker_whose_neighbour_has_moved, ["crash"], "still names a port"),
        (ignore_a_failed_check, ["hang"], "has not been replaced"),
        (take_a_stopped_item_for_a_success, ["kill_warden"], "never ran to its end"),
        (hand_out_items_that_an_earlier_job_still_runs, ["resubmit"], "two live workers, in sweep/"),
        (start_without_waiting_for_the_code, ["deploy"], "before it has the code"),
        (lag_for_ever, ["fall_behind"], "though it stays far behind"),
        (report_a_crash_before_the_workers_are_dead, ["crash_node"], "reported dead while a worker of its lived"),
        (
            let_a_crash_report_remove_any_process,
            ["crash_node", "resubmit"],
            "reported dead while a worker of its lived",
        ),
    ],
)
def test_breaking_a_rule_is_found(monkeypatch, break_a_rule, faults, symptom):
    with monkeypatch.context() as patch:
        break_a_rule(patch)
        first = RARE.get(break_a_rule, 0)
        seed = next(seed for seed in range(first, first + 300) if symptom in (simulate(seed, faults).broken or ""))
    assert simulate(seed, faults).broken is None
