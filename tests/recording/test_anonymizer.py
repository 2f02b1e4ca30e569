"""An anonymized recording has no private names, and gives the same decisions."""

import json

import pytest

from gpuscaler.cli.anonymize import WORD, Anonymizer
from gpuscaler.decide.pipeline import decide
from gpuscaler.model.state import Fact, State
from gpuscaler.offline.recording import parse_recording
from tests.builders import (
    NOW,
    TAG,
    World,
    gang,
    group,
    minutes,
    node,
    pod,
    reservation,
    targeting,
    volcano,
)
from tests.dra import ATTRIBUTE, MEMORY, DraWorld, at_least, claim, claiming, device, request, resource_slice
from tests.recordings import contents, gpuscaler, kinds, recorded


def anonymous(world):
    return Anonymizer().recording(recorded(world))


def reasons(recording):
    return sorted(row["reason"] for section in ("actions", "pods", "nodes") for row in recording.plan[section])


def test_an_anonymous_capture_has_no_names_and_the_same_decisions(captured):
    root, _ = captured

    assert [
        name for name in ("acme", "falcon", "whisper", "squad", "quartered") if name in contents(root / "anonymous")
    ] == []
    assert list(map(sorted, kinds(root / "anonymous"))) == list(map(sorted, kinds(root / "plain")))
    assert gpuscaler("replay", root / "anonymous").exit_code == 0


@pytest.mark.parametrize(("name", "word"), [("ml-falcon-0", "falcon"), ("qa-acme-1a", "acme"), ("PTSD", "PTSD")])
def test_a_name_that_looks_like_a_zone_or_a_duration_is_replaced(name, word):
    world = World(group("t4")).submit(pod("asr", labels={"team": name}))

    assert word not in json.dumps(anonymous(world).document())


@pytest.mark.parametrize("zone", ["ap-southeast-2a", "mx-central-1b", "us-gov-west-1a", "cn-northwest-1c"])
def test_a_zone_stays_and_keeps_its_spot_price(zone):
    world = World(group("t4", zones=(zone,), template={"InstanceMarketOptions": {"MarketType": "spot"}}))
    world.state = State(facts={f"price/g4dn.xlarge/spot/{zone}": Fact(value=0.111, next_check=NOW)})

    made = anonymous(world)

    assert (made.snapshot.account.groups[0].zones, made.plan["groups"][0]["hourlyPrice"]) == ((zone,), 0.111)


@pytest.mark.parametrize(
    "condition",
    [
        {"type": "AcceleratedHardwareReady", "status": "False", "reason": "NvidiaXID13Warning"},
        {"type": "AcceleratedHardwareReady", "status": "False", "reason": "DCGMDiagnosticFailure"},
        {"type": "DiskPressure", "status": "True"},
    ],
    ids=["xid", "dcgm", "pressure"],
)
def test_a_word_that_is_known_by_its_start_or_end_keeps_its_meaning(condition):
    world = World(group("t4"))
    name = world.join("t4", conditions=[condition])
    world.submit(pod("asr", on=name, phase="Failed", status={"reason": "OutOfnvidia.com/gpu"}))
    world.launch("t4", lifecycle="Detaching")

    assert reasons(anonymous(world)) == reasons(recorded(world))


def test_a_tagged_size_is_not_taken_for_an_account():
    tags = {f"{TAG}resources/ephemeral-storage": "536870912000", f"{TAG}label/account": "123456789012"}
    world = World(group("t4", tags=tags)).submit(pod("asr", wants={"ephemeral-storage": "50Gi"}))

    made = anonymous(world)

    assert reasons(made) == reasons(recorded(world))
    assert "123456789012" not in json.dumps(made.document())


@pytest.mark.parametrize("pattern", ["falc*", "falcon?", "[ef]alcons"])
def test_a_glob_in_the_settings_still_reaches_its_groups(pattern):
    world = World(group("falcons"), group("hawks"), idleTimeout="2m", groups={pattern: {"idleTimeout": "1h"}})

    made = anonymous(world)

    timeouts = [made.settings.for_group(each.name).idle_timeout for each in made.snapshot.account.groups]
    assert timeouts == [minutes(60), minutes(2)]
    assert "alc" not in made.settings.as_json()


def test_nodes_on_their_way_keep_the_pods_that_they_were_launched_for():
    world = World(group("t4", tags={f"{TAG}label/squad": "falcon"})).submit(
        pod("asr", nodeSelector={"squad": "falcon"})
    )
    world.state, world.groups["t4"]["DesiredCapacity"] = State(planned_pods=world.plan().memory["planned_pods"]), 1

    made = anonymous(world)

    assert made.snapshot.state.planned_pods == decide(made.snapshot, made.settings).memory["planned_pods"] != {}


def test_a_mark_that_names_a_tag_no_longer_ours_is_still_out_of_date():
    world = World(group("t4"))
    (tagging,) = world.plan().actions
    tags = tagging.set | {f"{TAG}resources/cpu": "3"}

    edited = World(group("t4", tags=tags))

    assert reasons(anonymous(edited)) == reasons(recorded(edited)) == ["TagsOutOfDate"]


def test_gangs_reservations_and_headroom_are_decided_alike_when_anonymous():
    headroom = {"pods": 1, "requests": {"memory": "2Gi"}, "hours": "20:00-22:00", "timeZone": "Asia/Tokyo"}
    world = World(
        group("falcon-held", template=targeting("cr-falcon")),
        group("falcon-l4", "g6.xlarge"),
        group("falcon-lab", "g5.xlarge"),
        groups={"falcon-lab": {"headroom": headroom | {"days": "Mon-Tue"}}},
    )
    world.replies.append(reservation("cr-falcon", block=True, ends=minutes(600)))
    world.submit(gang("falcon", 2), volcano("osprey", 3), volcano("heron", 2, phase="Pending"))

    launches = [each["count"] for each in anonymous(world).plan["actions"] if each["kind"] == "launch"]

    assert sorted(launches) == sorted(world.plan().launches.values()) == [1, 2, 3]


@pytest.mark.parametrize(
    ("value", "parts"),
    [
        ("203.117.113.77", ["203", "117", "113", "77"]),
        ("ec2-203-117-113-77.compute-1.amazonaws.com", ["203", "117", "113", "77"]),
        ("http://[2001:db8:4711::8329]:80", ["2001", "db8", "4711", "8329"]),
        ("2001:4711:0:0:0:0:0:8329", ["2001", "4711", "8329"]),
        ("::ffff:203.117.113.77", ["203", "117", "113", "77"]),
        ("4711-8329-9012", ["4711", "8329", "9012"]),
        ("+1 (415) 555-0142", ["415", "555", "0142"]),
        ("call-4155550142", ["4155550142"]),
    ],
)
def test_an_address_or_a_long_number_is_replaced_and_still_matches_itself(value, parts):
    world = World(group("t4", tags={f"{TAG}label/owner": value})).submit(pod("asr", nodeSelector={"owner": value}))

    made = anonymous(world)

    (replaced,) = (text for key, text in made.snapshot.account.groups[0].tags.items() if "/label/" in key)
    assert set(parts).isdisjoint(WORD.findall(replaced))
    assert value not in json.dumps(made.document())
    assert reasons(made) == reasons(recorded(world))


def test_long_numbers_keep_their_order():
    term = {"matchExpressions": [{"key": "serial", "operator": "Gt", "values": ["20000000"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    world = World(
        group("t4", tags={f"{TAG}label/serial": "10000000"}),
        group("l4", "g6.xlarge", tags={f"{TAG}label/serial": "30000000"}),
    ).submit(pod("asr", affinity=affinity))

    assert [action["group"] for action in anonymous(world).plan["actions"] if action["kind"] == "launch"] == ["l4"]


def test_only_a_headroom_keeps_its_time_zone_and_its_bytes():
    headroom = {"pods": 1, "requests": {"memory": "2147483648"}, "timeZone": "Asia/Tokyo"}
    world = World(group("t4"), groups={"t4": {"headroom": headroom}}).submit(pod("asr", labels={"timeZone": "falcon"}))

    made = anonymous(world)

    assert made.settings.for_group("t4").headroom == world.settings.for_group("t4").headroom
    assert "falcon" not in json.dumps(made.document())


def test_a_recording_whose_settings_have_a_null_opens():
    document = recorded(World(group("t4"))).document() | {"settings": {"groups": {"t4": {"startupTimeout": None}}}}

    assert parse_recording(document).settings.for_group("t4").startup_timeout is None


@pytest.mark.parametrize(
    "selector",
    [
        f"{MEMORY}.isGreaterThan(quantity('20000000000'))",
        f"{ATTRIBUTE}.productName == 'NVIDIA L4' && {ATTRIBUTE}.architecture in ['Ada Lovelace']",
        f"cel.bind(falcon, {ATTRIBUTE}, falcon.productName.lowerAscii().matches('^.*l4$'))",
        f"{ATTRIBUTE}.cudaComputeCapability.compareTo(semver('8.100.1000')) < 0 && {at_least('16Gi')}",
    ],
)
def test_a_selector_still_chooses_its_group_and_keeps_no_secret(selector):
    secret = f"{ATTRIBUTE}.?falconTeam.orValue('') != 'hunter2'"
    world = DraWorld(group("t4"), group("l4", "g6.xlarge")).submit(claiming("falcon", request(selector, secret)))
    original, anonymizer = recorded(world), Anonymizer()

    made = anonymizer.recording(original)

    assert [row["group"] for row in made.plan["pods"]] == ["l4"]
    assert anonymizer.decides_alike(original, made)
    assert [word for word in ("falcon", "hunter") if word in json.dumps(made.document())] == []


def test_a_devices_versions_stay_and_its_identifiers_do_not():
    published = device("gpu-0", "16106127360", {"driverVersion": "580.105.8"}, uuid="GPU-deadbeef")
    world = DraWorld().submit(node("theirs", gpus=0), resource_slice("theirs", [published]))
    newer = f"{ATTRIBUTE}.driverVersion.isGreaterThan(semver('580.100.0'))"
    world.submit(claiming("asr", request(newer, at_least("15Gi"))), claim("falcon"))

    made = anonymous(world)

    assert [row["verdict"] for row in made.plan["pods"]] == ["fits"]
    assert "deadbeef" not in json.dumps(made.document())
    assert len(made.snapshot.cluster.resource_claims) == 1
