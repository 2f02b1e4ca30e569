"""A quick set of fault runs, and proof that their checks can fail."""

import pytest

from gpuscaler.decide import breaker
from gpuscaler.model.state import State
from gpuscaler.reconcile.moving import Mover
from tests.faults import Broken, Run


@pytest.mark.parametrize("seed", range(20))
def test_the_invariants_hold_under_faults(seed):
    assert Run(seed).go().faults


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
