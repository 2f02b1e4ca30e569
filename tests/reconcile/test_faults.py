"""A quick set of fault runs, and proof that their checks can fail."""

import itertools
import re

import pytest

from gpuscaler.decide.disruption import evidence, gate, repair
from gpuscaler.decide.disruption.budgets import BudgetTracker
from gpuscaler.decide.disruption.consolidation import history, sources, steps
from gpuscaler.decide.disruption.consolidation.destinations import Destinations
from gpuscaler.decide.disruption.consolidation.repacking import Repacking
from gpuscaler.decide.disruption.consolidation.worth import Worth
from gpuscaler.decide.disruption.drift import movers
from gpuscaler.decide.disruption.drift.canary import Canaries
from gpuscaler.decide.disruption.gate import Gate
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.scale_up import backstop
from gpuscaler.decide.scale_up.gangs.status import GangStatus
from gpuscaler.decide.upkeep import run as upkeep
from gpuscaler.decide.view import breaker
from gpuscaler.decide.view.node import NodeView
from gpuscaler.errors import UnavailableError
from gpuscaler.kube.client import KubeClient
from gpuscaler.model.pause import Pause
from gpuscaler.model.state import State
from gpuscaler.reconcile import instance_steps
from gpuscaler.sim.account import SimAccount
from gpuscaler.sim.moto_session import mocked
from tests.builders import minutes
from tests.faults.run import Run
from tests.faults.world import Broken

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(20))
def test_the_invariants_hold_under_faults(seed):
    assert Run(seed).go().world.counts


@pytest.mark.parametrize(("level", "seed"), [("replicas", 2), ("all", 1)])
def test_pods_are_moved_to_new_nodes_in_spite_of_faults(level, seed):
    run = Run(seed, ["lose_state", "pause", "shortage"], [level]).go()

    launches = [action for plan in run.sim.plans for action in plan.actions if action.kind == "launch"]
    assert any(action.why.reason == "Consolidation" for action in launches)
    assert run.world.counts["pod_moved"]
    assert run.world.counts["node_consolidated"]
    assert any(name.endswith("_during_a_move") for name in run.world.counts)


def story(run):
    """Return who did what and when, less the ids that each backend makes up."""
    return [(at, re.sub(r"\b(i-)?[0-9a-f]{12,17}\b", "", text)) for at, _, text in run.go().sim.timeline.entries]


def test_a_seed_goes_the_same_way_on_moto(monkeypatch):
    in_order = (f"i-{serial:017x}" for serial in itertools.count(1))
    monkeypatch.setattr("moto.ec2.models.instances.random_instance_id", lambda: next(in_order))
    narrowed = {"strikes": ["lowered_by_hand", "spot_interruption"], "features": ["stop", "spot", "tags"]}
    with mocked():
        on_moto = story(Run(2, account=SimAccount, **narrowed))

    assert story(Run(2, **narrowed)) == on_moto
    assert all(any(text.endswith(step) for _, text in on_moto) for step in (" stops", " starts"))


def pages_or_nothing(self, path, fields="", cached=False, pages=KubeClient.pages):
    try:
        yield from pages(self, path, fields, cached)
    except UnavailableError:
        yield {"items": []}


def always(answer):
    return lambda *_: answer


# By safeguard: what switches it off, the strikes and features that call for it, a likely seed, and what then breaks.
SAFEGUARDS = {
    "the intent": ([(State, "as_intended", lambda self, group, now: group)], ["stale"], ["plain"], 4, "1: "),
    "the last read": ([(instance_steps.InstanceStepper, "_check_again", always([]))], ["land"], ["stop"], 0, "2: "),
    "whole lists": ([(KubeClient, "pages", pages_or_nothing)], ["list_fails"], ["stop"], 0, "3: "),
    "the breaker": ([(breaker, "FAILURES", 1000)], ["bad_boots"], ["stop"], 5, "5: launches into"),
    "a gang's deadline": (
        [(GangStatus, "deadline", lambda self, attempt: attempt.since + minutes(10_000))],
        ["garble"],
        ["gangs"],
        10,
        "5: .* is in no finding",
    ),
    "waiting for a node that starts": (
        [(NodeView, "within_startup_timeout", False)],
        ["garble"],
        ["multi_gpu"],
        0,
        r"1: group \w+ grows",
    ),
    "evidence": (
        [(each, "may_end", always(True)) for each in (evidence, repair)]
        + [(each, "why_must_stay", always(None)) for each in (gate, instance_steps)],
        ["plugin_crashes", "stale_condition"],
        ["plugin_pods"],
        0,
        "8: ",
    ),
    "the backstop": ([(backstop, "PAUSES", [minutes(0)] * 1000)], ["garble"], ["misled"], 0, "5: node 4 "),
    "the pause": ([(Pause, "is_in_force", always(False))], ["pause"], ["stop"], 0, "12: "),
    "protection": ([(upkeep, "protect", always(()))], ["lowered_by_hand"], ["rebalancing"], 0, "10: "),
    "disruptionBudgets": ([(BudgetTracker, "why_not", always(None))], ["garble"], ["good"], 0, "9: .*closed"),
    "PodDisruptionBudgets": (
        [(Gate, "grant_evictions", lambda self, pods: list(pods))],
        ["garble"],
        ["slow", "multi_gpu"],
        0,
        "9: the eviction",
    ),
    "finishing in place": (
        [(each, "why_finishes_in_place", always(None)) for each in (evidence, movers)],
        ["garble"],
        ["good", "drain_first"],
        1,
        "2: .* without evidence",
    ),
    "usable room": ([(Placement, "is_ready", always(True))], ["garble"], ["good"], 0, "2: .* no usable room"),
    "one canary": ([(Canaries, "untried", always(set()))], ["garble"], ["no_gpu"], 3, "5: a bad image gets"),
    "a failed canary": ([(Canaries, "why_stopped", always(None))], ["garble"], ["no_gpu"], 3, "5: .* has failed"),
    "passing a canary": ([(Canaries, "_has_passed", always(False))], ["garble"], ["good"], 2, "5: an outdated node"),
    "whose pods move": ([(sources, "_why_stays", always(None))], ["garble"], ["replicas"], 5, "2: .* without evidence"),
    "a move's budgets": ([(BudgetTracker, "why_not", always(None))], ["garble"], ["all"], 5, "9: .*closed"),
    "a move's room": ([(Placement, "is_ready", always(True))], ["garble"], ["all"], 0, "2: .* no usable room"),
    "a failed move's pause": (
        [(Destinations, "price", always(None)), (history, "is_backed_off", always(False))],
        ["garble"],
        ["all"],
        2,
        "1: group narrow grows",
    ),
    "a move's worth": (
        [(Worth, "gain", always(1)), (Repacking, "saving", 1), (sources, "MIN_AGE", minutes(0))],
        ["garble"],
        ["all"],
        1,
        "2: .* is moved again",
    ),
    "a move's end": ([(steps._Steps, "_is_closed", always(False))], ["garble"], ["all"], 1, "11: .* stay closed"),
    "the search for a move": ([(history, "is_search_due", always(False))], ["garble"], ["all"], 1, "5: a wasteful"),
}


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_without_a_safeguard_some_seed_breaks_its_invariant_and_is_named(safeguard, monkeypatch):
    patches, strikes, features, likely_seed, invariant = SAFEGUARDS[safeguard]
    for patch in patches:
        monkeypatch.setattr(*patch)

    with pytest.raises(Broken, match=f"^{invariant}.*python -m tests.faults [0-9]+ 1"):
        any(not Run(seed, strikes, features).go() for seed in range(likely_seed, likely_seed + 40))
