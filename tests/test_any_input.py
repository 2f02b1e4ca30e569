"""Whatever takes the place of one part of a good input, the result is a value or an InputError."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuscaler.decide.pipeline import decide
from gpuscaler.errors import InputError
from gpuscaler.handlers.messages import notice_key, parse_message
from gpuscaler.model.addons import ConfigSource
from gpuscaler.model.settings import parse_settings
from gpuscaler.offline.compare import recordings_in
from gpuscaler.offline.dump import ClusterDump
from gpuscaler.offline.recording import parse_recording
from gpuscaler.predict.plugin_config import parse_config
from tests.addons import helm, shared
from tests.builders import NOW, World, gang, group, minutes, pod, reservation, targeting, volcano
from tests.infra.conftest import SETTINGS

EVENTS = Path(__file__).parents[1] / "events"
ODD = [
    "",
    "-1",
    "1e999",
    "9" * 30,
    "nan",
    "0001-01-01T00:00:00Z",
    "9999-12-31T23:59:59Z",
    "a/b/c",
    "*",
    "\0",
    2**70,
    -1,
    0,
]
junk = st.sampled_from(ODD) | st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


def paths(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, each in inner:
        yield (*path, key)
        yield from paths(each, (*path, key))


def replaced(whole, path, value):
    inner = copy = json.loads(json.dumps(whole))
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = value
    return copy


WORLD = World(group("t4"), group("l4", "g6.xlarge")).submit(helm({"default": shared(4)}))
WORLD.submit(pod("train", on=WORLD.join("t4")), pod("asr", nodeSelector={"kubernetes.io/os": "linux"}))


BATCH = World(group("t4", template=targeting("cr-1")), group("l4", "g6.xlarge"))
BATCH.submit(gang("train", 2, on=BATCH.join("t4"))[:1], gang("train", 2)[1:], volcano("tune", 2, phase="Pending"))
BATCH.submit({"kind": "Queue", "metadata": {"name": "default"}, "spec": {"capability": {"cpu": 3}, "parent": "root"}})
BATCH.replies.append(reservation("cr-1", block=True, ends=minutes(90)))
HEADROOM = {"pods": 1, "requests": {"cpu": 1}, "days": ["Mon-Fri"], "hours": "08:00-18:00", "timeZone": "Asia/Tokyo"}


def plan_from(documents):
    saved = ClusterDump()
    saved.add(documents)
    return decide(saved.snapshot(WORLD.settings, NOW), WORLD.settings)


READERS = {
    "saved objects and AWS replies": (WORLD.documents(), plan_from),
    "gangs, queues and reservations": (BATCH.documents(), plan_from),
    "settings": (
        {
            "cluster": "prod",
            "maxHourlyCost": 4,
            "idleTimeout": "5m",
            "configMaps": ["a/b"],
            "groups": {"t4*": {"scaleDown": "stop", "maxStopped": 2, "headroom": [HEADROOM]}},
            "stack": {"recordingDays": 3, "alarms": {"emails": ["a@example.com"]}},
            "pools": SETTINGS["private"]["pools"],
        },
        lambda value: parse_settings(json.dumps(value).encode()),
    ),
    "a plugin config": (shared(4, renameByDefault=True), lambda value: parse_config(json.dumps(value), ConfigSource())),
    "queue messages": (
        [json.loads(each.read_text()) for each in sorted(EVENTS.glob("samples/*.json"))],
        lambda values: [notice_key(parse_message(json.dumps(each))) for each in values],
    ),
    "a recording": (next(recordings_in(EVENTS / "recorded-burst")).document(), parse_recording),
}


@pytest.mark.parametrize("name", READERS)
def test_a_damaged_input_gives_a_value_or_a_clear_error(name):
    good, read = READERS[name]
    assert read(json.loads(json.dumps(good)))

    @settings(max_examples=400)
    @given(st.sampled_from(list(paths(good))), junk)
    def check(path, value):
        with suppress(InputError):
            read(replaced(good, path, value))

    check()
