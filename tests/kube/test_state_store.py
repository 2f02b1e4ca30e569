import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuscaler.aws.prices_and_quotas import SELDOM
from gpuscaler.decide.pipeline import decide
from gpuscaler.decide.view import backoff, breaker
from gpuscaler.errors import UnavailableError
from gpuscaler.kube.client import KubeClient
from gpuscaler.kube.state_format import MAX_BYTES, format_state, parse_state
from gpuscaler.kube.state_store import StateStore
from gpuscaler.model.formatting import MAX_MESSAGE
from gpuscaler.model.state import Backoff, GangRecord, Intent, Lease, PlannedPods, State
from gpuscaler.reconcile.lease import LEASE_LIFE
from gpuscaler.sim.api_server import ApiServer
from gpuscaler.sim.timeline import Timeline
from tests.builders import NOW, World, ago, gang, group, minutes, pod, pods, seconds
from tests.test_any_input import junk, paths, replaced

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
    return parse_state({"data": {"state.json": text}}, NOW)


def test_version_1_opens_whole_and_keeps_keys_that_it_does_not_know():
    stored = VERSION_1 | {"later": {"a": 1}}

    assert parsed(json.dumps(stored)).model_dump(mode="json", by_alias=True, exclude_unset=True) == stored


@pytest.mark.parametrize("text", ["{", '{"intents": 3}', "[]"])
def test_damaged_state_counts_as_lost(text):
    assert parsed(text) == State()


def test_a_later_format_is_refused_and_not_overwritten():
    with pytest.raises(UnavailableError, match="version 2"):
        parsed('{"version": 2}')


PAST, SOON = ago(minutes(1)), ago(-minutes(1))
WORLD = World(group("t4"), group("l4", "g6.xlarge"), maxHourlyCost=50)
HOST = WORLD.join("t4", age=minutes(20))
WORLD.launch("t4")
WORLD.join("l4", gpus=0)
WORLD.submit(gang("train", 2, on=HOST)[:1], gang("train", 2, age=minutes(20))[1:], pods("asr", 3))
SNAPSHOT = WORLD.saved().snapshot(WORLD.settings, NOW)
DECIDED = json.loads(format_state(State().but(**WORLD.plan().memory), NOW))
FAILURE = {"instance": "i-1", "at": PAST, "fault": "has no GPU", "traits": {"image": "ami-1"}}
REVISION = {asg.name: asg.revision for asg in SNAPSHOT.account.groups}
FULL = (
    VERSION_1
    | {key: value for key, value in DECIDED.items() if value}
    | {
        "gist": "ab",
        "trials": {
            "image ami-1": {
                "passed": True,
                "failedAt": PAST,
                "fault": "no GPU",
                "revisions": ["0a"],
                "moved": ["a"],
                "movedAt": PAST,
            }
        },
        "move": {"sources": ["i-1"], "groups": ["t4"], "saving": 2.5, "since": PAST, "at": PAST, "evicting": ["ml/a"]},
        "searchedAt": PAST,
        "deferredAt": PAST,
        "moved": {"0a1b2c": {"count": 2, "at": PAST}},
        "failedMoves": {"i-1": {"count": 1, "at": PAST}},
        "surge": {"at": PAST, "rounds": 1, "since": PAST, "templates": "0a1b", "pods": {"i-1": 2}},
        "paused": True,
        "resumedAt": PAST,
        "inShortage": ["ml/asr"],
        "requests": {"warm": {"made": PAST, "used": 1, "seen": ["0a1b"], "groups": ["t4"]}},
        "announced": ["0a1b"],
        "departures": {"i-1": {"group": "l4", "node": "n", "reason": "Idle", "purpose": "idle", "price": 0.8}},
        "unsent": {"0a1b": {"at": PAST, "type": "Node Removed", "detail": "{}"}},
        "unposted": {
            "0a1b": {
                "at": PAST,
                "kind": "Node",
                "name": "n",
                "uid": "n",
                "reason": "R",
                "message": "m",
                "warning": False,
            }
        },
        "failingCalls": {"0a1b2c": {"since": PAST, "last": PAST}},
        "quiet": {"at": PAST, "demand": "ab", "outcome": "cd"},
        "intents": {
            "t4": {"size": 3, "replaces": [2], "until": SOON},
            "l4": {"size": 0, "replaces": [1], "moves": {"i-1": "Terminating"}, "unsure": 1, "until": SOON},
        },
        "facts": VERSION_1["facts"] | {"quota/L-DB2E81BA": {"value": 64.0, "nextCheck": SOON}},
        "records": {
            "l4": {
                "revision": REVISION["l4"],
                "outcomes": [FAILURE | {"instance": name} for name in "abc"],
                "until": SOON,
                "opened": 1,
            }
        },
        "gangs": {
            "ml/train": {
                "attempt": {"group": "t4", "since": PAST, "fresh": PAST, "began": PAST},
                "failed": ["l4"],
                "strikes": 1,
                "failedAt": PAST,
                "released": [HOST],
                "fresh": PAST,
                "wholeAt": PAST,
            },
            "ml/gone": {"failed": ["l4"], "strikes": 2, "failedAt": PAST},
        },
        "standoffs": {"uid-asr-0": {"since": PAST, "launched": "t4"}},
        "starts": {HOST: PAST},
        "leaving": {HOST: PAST},
        "marks": {HOST: {"gpuscaler/idle-since": PAST}},
        "failedActions": {"tag group/t4": {"since": PAST, "count": 2, "message": "m"}},
    }
)


def stored(fields):
    return parsed(json.dumps(fields))


def test_the_state_that_the_other_tests_damage_has_every_key_and_opens_whole():
    assert stored(FULL) == State.model_validate(FULL)
    assert [name for name, value in stored(FULL) if not value] == []


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("lease", "until"), ago(-minutes(11))),
        (("finished", "began"), "0001-01-01T00:00:00+14:00"),
        (("intents", "t4", "until"), ago(-minutes(7))),
        (("intents", "t4", "size"), -1),
        (("intents", "t4", "size"), True),
        (("intents", "t4", "unsure"), 0),
        (("backoffs", "quota/L-DB2E81BA", "until"), ago(-minutes(9 * 60))),
        (("backoffs", "quota/L-DB2E81BA", "until"), ago(minutes(5))),
        (("backoffs", "quota/L-DB2E81BA", "message"), "\ud800"),
        (("records", "l4", "until"), "9999-12-31T23:59:59-12:00"),
        (("records", "l4", "outcomes", 1, "at"), ago(-minutes(6))),
        (("gangs", "ml/train", "strikes"), 0),
        (("gangs", "ml/train", "attempt", "since"), "2026-12-01T12:00:00"),
        *((("facts", "price/g4dn.xlarge", "value"), value) for value in ("nan", float("nan"), 1e308, -1, 0, ["a"])),
        (("facts", "zones/g4dn.xlarge", "value"), 3),
        (("facts", "zones/g4dn.xlarge", "nextCheck"), ago(-minutes(25 * 60))),
        (("learned", "t4", "types", "g4dn.xlarge", "allocatable", "cpu"), -5),
        (("starts", HOST), ago(-minutes(6))),
        (("told", "uid"), 7),
        (("protected", 0), None),
        (("launchCounts",), []),
        (("version",), "one"),
    ],
)
def test_a_senseless_entry_is_dropped_and_the_rest_are_kept(path, value):
    rest = json.loads(json.dumps(FULL))
    if len(path) == 1 or path[0] in ("lease", "finished"):
        del rest[path[0]]
    else:
        del rest[path[0]][path[1]]

    assert stored(replaced(FULL, path, value)) == State.model_validate(rest)


@pytest.mark.parametrize(
    ("path", "wait"),
    [
        (("lease", "until"), LEASE_LIFE),
        (("facts", "price/g4dn.xlarge", "nextCheck"), SELDOM),
        (("records", "l4", "until"), breaker.FIRST_PAUSE * 2**breaker._MAX_DOUBLINGS),
        (("backoffs", "quota/L-DB2E81BA", "until"), max(backoff._FIRST_BACKOFF.values()) * 2**backoff._MAX_DOUBLINGS),
    ],
)
def test_the_longest_real_wait_is_kept_even_from_a_clock_that_is_ahead(path, wait):
    fields = replaced(FULL, path, ago(-wait - minutes(5)))

    assert stored(fields) == State.model_validate(fields)


@pytest.mark.parametrize(("size", "until"), [(5, NOW.replace(year=2099)), (10**8, NOW + seconds(60))])
def test_an_impossible_intent_holds_no_pod_back(size, until):
    world = World(group("t4")).submit(pod("asr"))
    world.state = State(intents={"t4": Intent(size=size, replaces=(0,), until=until)})

    assert world.plan().launches == {"t4": 1}


def test_the_live_config_map_is_mended_and_a_lease_from_the_future_stops_nothing():
    with World(group("t4")).submit(pod("asr")).simulated() as sim:
        never, store = NOW.replace(year=9999), sim.clients.store
        intents = {"t4": Intent(size=5, replaces=(0,), until=never)}
        store.replace(store.read(), State(lease=Lease(holder="a", until=never), intents=intents, later="kept"))

        sim.run(minutes(1.5))

        [text] = [item["data"]["state.json"] for item in sim.api.all("configmaps")]
        assert (sim.launched(), "9999-" in text, json.loads(text)["later"]) == ({"t4": 1}, False, "kept")


EDGES = [0, 1, 10**9, 2**63 - 1, 1e-320, float("inf"), float("nan"), "t4", "l4", HOST, "2000-01-01T00:00:00Z", SOON, []]


@pytest.mark.slow
@settings(max_examples=500)
@given(st.lists(st.tuples(st.sampled_from(list(paths(FULL))), junk | st.sampled_from(EDGES)), min_size=1, max_size=4))
def test_no_state_crashes_the_decision_or_the_next_write(changes):
    fields = FULL
    for path, value in sorted(changes, key=lambda change: -len(change[0])):
        fields = replaced(fields, path, value)
    state = stored(fields | {"version": 1})

    plan = decide(replace(SNAPSHOT, state=state), WORLD.settings)

    assert len(plan.pods) == 4
    assert parsed(format_state(state.but(**plan.memory), NOW)).protected == plan.memory["protected"]


def test_past_the_size_limit_hints_go_and_intents_stay():
    clock = Timeline(NOW)
    store = StateStore(KubeClient(ApiServer(clock), clock), clock, dry_run=False)
    intents = {"t4": Intent(size=1, replaces=(0,), until=NOW + seconds(90))}

    store.replace(
        store.read(), State(intents=intents, planned_pods={"t4": [PlannedPods(nodes=1, pods={"a" * 600_000: 1})]})
    )

    assert store.read().state == State(intents=intents)


@pytest.mark.parametrize(
    "key",
    [
        key
        for key, value in FULL.items()
        if isinstance(value, dict) and key not in ("lease", "finished", "quiet", "surge", "move", "intents")
    ],
)
@pytest.mark.parametrize(("count", "length"), [(3, 100_000), (600, 500)], ids=["a few huge keys", "many keys"])
def test_whatever_fills_the_state_it_keeps_its_size_its_lease_and_its_intents(key, count, length):
    entry = next(iter(FULL[key].values()))
    state = State.model_validate(FULL | {key: {f"{index}{'é' * length}": entry for index in range(count)} | FULL[key]})

    text = format_state(state, NOW)

    kept = parsed(text)
    assert MAX_BYTES * 0.75 < len(text.encode()) <= MAX_BYTES
    assert (kept.lease, kept.intents, kept.protected) == (state.lease, state.intents, state.protected)
    assert FULL[key].keys() <= json.loads(text)[key].keys()


def test_huge_entries_and_unknown_keys_cost_only_themselves():
    state = stored(FULL)
    huge = state.but(gangs=state.gangs | {"a" * 600_000: GangRecord()}, later="a" * 600_000)

    assert parsed(format_state(huge, NOW)) == state


def test_a_stored_message_is_cut_and_its_entry_is_kept():
    state = State(backoffs={"group/t4/ab": Backoff(at=NOW, until=NOW, reason="LaunchFailing", message="a" * 600_000)})

    assert 0 < len(parsed(format_state(state, NOW)).backoffs["group/t4/ab"].message) <= MAX_MESSAGE
