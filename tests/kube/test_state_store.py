import json

import pytest

from gpuscaler.errors import UnavailableError
from gpuscaler.kube.client import KubeClient
from gpuscaler.kube.state_store import StateStore, parse_state
from gpuscaler.model.state import Intent, PlannedPods, State
from gpuscaler.sim.api_server import ApiServer
from gpuscaler.sim.timeline import Timeline
from tests.builders import NOW

VERSION_1 = {
    "version": 1,
    "lease": {"holder": "a1", "until": "2026-12-01T12:00:30Z"},
    "finished": {"began": "2026-12-01T11:59:00Z", "queue": "arn:aws:sqs:us-east-1:123456789012:q"},
    "intents": {"t4": {"size": 2, "replaces": [0], "until": "2026-12-01T12:01:30Z"}},
    "loads": {"t4": [{"nodes": 2, "pods": {"0a1b2c3d4e": 1}}]},
    "learned": {
        "t4": {
            "revision": "ab",
            "plugins": "cd",
            "types": {"g4dn.xlarge": {"allocatable": {"cpu": 3920}, "labels": {"a": "b"}}},
        }
    },
    "facts": {
        "price/g4dn.xlarge": {"value": 0.526, "nextCheck": "2026-12-02T12:00:00Z"},
        "zones/g4dn.xlarge": {"value": ["us-east-1a"], "nextCheck": "2026-12-02T12:00:00Z"},
    },
    "backoffs": {
        "quota/L-DB2E81BA": {
            "at": "2026-12-01T11:59:00Z",
            "until": "2026-12-01T12:09:00Z",
            "strikes": 1,
            "reason": "QuotaExceeded",
            "message": "m",
        }
    },
    "protected": ["i-1"],
    "standoffs": {"uid": {"since": "2026-12-01T11:59:00Z", "launched": "t4"}},
    "told": {"uid": "0a1b2c"},
}


def parsed(text):
    return parse_state({"data": {"state.json": text}})


def test_version_1_opens_whole_and_keeps_keys_that_it_does_not_know():
    stored = VERSION_1 | {"later": {"a": 1}}

    assert parsed(json.dumps(stored)).model_dump(mode="json", by_alias=True, exclude_unset=True) == stored


@pytest.mark.parametrize("text", ["{", '{"intents": 3}', "[]"])
def test_damaged_state_counts_as_lost(text):
    assert parsed(text) == State()


def test_a_later_format_is_refused_and_not_overwritten():
    with pytest.raises(UnavailableError, match="version 2"):
        parsed('{"version": 2}')


def test_past_the_size_limit_hints_go_and_intents_stay():
    clock = Timeline(NOW)
    store = StateStore(KubeClient(ApiServer(clock), clock), dry_run=False)
    intents = {"t4": Intent(size=1, replaces=(0,), until=NOW)}

    store.replace(
        store.read(), State(intents=intents, planned_pods={"t4": [PlannedPods(nodes=1, pods={"a" * 600_000: 1})]})
    )

    assert store.read().state == State(intents=intents)
