"""A quick set of fault runs, and proof that their checks can fail."""

import pytest

from gpuscaler.decide import breaker
from gpuscaler.decide.gang_standing import Standing
from gpuscaler.model.state import State
from gpuscaler.reconcile.moving import Mover
from tests.builders import minutes
from tests.faults.batch import BatchRun, run_of
from tests.faults.run import Broken, Run


@pytest.mark.parametrize("seed", range(20))
def test_the_invariants_hold_under_faults(seed):
    assert run_of(seed).go().faults


SAFEGUARDS = {
    "the intent": (State, "as_intended", lambda self, group, now: group, "stale", 6, "1: "),
    "the second read": (Mover, "_pods_as_decided", lambda self, move: [], "land", 1, "2: "),
    "the breaker": (breaker, "FAILURES", 1000, "bad_boots", 5, "5: "),
}


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_without_a_safeguard_some_seed_breaks_its_invariant_and_is_named(safeguard, monkeypatch):
    *patch, strike, likely_seed, invariant = SAFEGUARDS[safeguard]
    monkeypatch.setattr(*patch)

    with pytest.raises(Broken, match=f"^{invariant}.*python -m tests.faults [0-9]+ 1"):
        any(not Run(seed, strike).go() for seed in range(likely_seed, likely_seed + 40))


def test_without_its_deadline_part_of_a_gang_is_caught_holding_nodes(monkeypatch):
    monkeypatch.setattr(Standing, "deadline", lambda self, attempt: attempt.since + minutes(10_000))

    with pytest.raises(Broken, match=r"^8: "):
        any(not BatchRun(seed).go() for seed in range(1, 41, 2))
