import gzip
import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpuscaler.cli import capture
from gpuscaler.cli.anonymize import Anonymizer
from gpuscaler.cli.main import app
from gpuscaler.decide.pipeline import decide
from gpuscaler.model.state import Fact, State
from gpuscaler.offline.compare import differences, recordings_in
from gpuscaler.offline.recording import Recording
from gpuscaler.sim.moto_session import refusal
from tests.addons import CONFIG, helm, nodeadm, shared
from tests.builders import (
    NOW,
    TAG,
    World,
    container,
    gang,
    group,
    idle_for,
    minutes,
    pod,
    pods,
    reservation,
    submit,
    targeting,
    volcano,
)

EVENTS = Path(__file__).parents[2] / "events"
OUTPUTS = {"Stacks": [{"Outputs": [{"OutputKey": "RecordingBucket", "OutputValue": "recordings"}]}]}
SINCE = ("--since", "2026-12-01T12:00:00Z")


def gpuscaler(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def acme():
    user_data = nodeadm({CONFIG: "quartered", "acme.com/squad": "falcon"}) + "# s3cret"
    world = World(
        group("acme-t4", user_data=user_data), group("acme-l4", "g6.12xlarge"), cluster="prod", idleTimeout="1m"
    )
    leaky = container(**{"nvidia.com/gpu": "1"}) | {"env": [{"name": "TOKEN", "value": "s3cret"}]}
    work = {"namespace": "falcon", "nodeSelector": {"acme.com/squad": "falcon"}, "annotations": {"applied": "s3cret"}}
    return world.submit(helm({"default": {}, "quartered": shared(4)}), pods("whisper", 6, containers=[leaky], **work))


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """A burst from its launch to its removal, saved plainly, anonymously, in part, and at its last moment."""
    root, world = tmp_path_factory.mktemp("captures"), acme()
    (root / "settings.yaml").write_text("cluster: prod")
    machine = {"devices": {"nvidia.com/gpu": 4}, "labels": {"acme.com/squad": "falcon"}}
    with world.simulated(**{"acme-t4": machine}) as sim, pytest.MonkeyPatch.context() as patch:
        sim.record_to("recordings")
        sim.queue.send(json.dumps(world.objects[-1]))
        sim.run(minutes(3))
        for each in sim.running():
            sim.finish(each)
        sim.run(minutes(12))
        sim.account.answers["DescribeStacks"] = lambda _: OUTPUTS
        patch.setattr(capture, "live_aws", lambda _: sim.clients.aws)
        patch.setattr(capture, "live_clients", lambda _: sim.clients)
        flags = {
            "plain": SINCE,
            "anonymous": (*SINCE, "--anonymize"),
            "part": (*SINCE, "--until", "2026-12-01T12:00:02Z"),
            "now": (),
        }
        for name, given in flags.items():
            assert gpuscaler("capture", root / name, "--config", root / "settings.yaml", *given).exit_code == 0
        return root, len(sim.plans)


def contents(folder):
    return " ".join(gzip.decompress(each.read_bytes()).decode() for each in folder.iterdir())


def recorded(world, *events):
    snapshot = world.saved().snapshot(world.settings, NOW)
    return Recording.of(events, world.settings, snapshot, decide(snapshot, world.settings))


def anonymous(world):
    return Anonymizer().recording(recorded(world))


def reasons(recording):
    return sorted(row["reason"] for section in ("actions", "pods", "nodes") for row in recording.plan[section])


def kinds(folder):
    return [[(each["kind"], each.get("count")) for each in made.plan["actions"]] for made in recordings_in(folder)]


def test_each_reconcile_that_acts_is_recorded_and_a_quiet_one_is_not(captured):
    root, reconciles = captured

    assert {"launch", "tag", "remove"} <= {kind for actions in kinds(root / "plain") for kind, _ in actions}
    assert 0 < len(kinds(root / "part")) < len(kinds(root / "plain")) < reconciles - 3
    assert len(kinds(root / "now")) == 1


def test_no_environment_value_annotation_or_user_data_is_recorded(captured):
    kept = contents(captured[0] / "plain")

    assert "falcon/whisper-5" in kept
    assert "s3cret" not in kept


def test_an_anonymous_capture_has_no_names_and_the_same_decisions(captured):
    root, _ = captured

    assert [
        name for name in ("acme", "falcon", "whisper", "squad", "quartered") if name in contents(root / "anonymous")
    ] == []
    assert list(map(sorted, kinds(root / "anonymous"))) == list(map(sorted, kinds(root / "plain")))
    assert gpuscaler("replay", root / "anonymous").exit_code == 0


def test_a_recording_gives_the_same_plan_in_a_fresh_process_whatever_the_hash_seed(captured):
    path, recording = min((captured[0] / "plain").iterdir()), next(recordings_in(captured[0] / "plain"))
    for seed in "12":
        command = [Path(sys.executable).with_name("gpuscaler"), "plan", path, "-o", "json"]

        printed = subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, capture_output=True, check=True)

        assert json.loads(printed.stdout) == recording.plan


def test_other_settings_are_shown_where_they_differ(captured, tmp_path):
    (tmp_path / "thrifty.yaml").write_text("maxHourlyCost: 0.6")

    same, other = (
        gpuscaler("replay", captured[0] / "plain", *flags) for flags in ((), ("--config", tmp_path / "thrifty.yaml"))
    )

    assert (same.exit_code, other.exit_code) == (0, 1)
    assert "then  launch 2 nodes" in other.stdout
    assert "now   launch 1 node" in other.stdout


@pytest.mark.parametrize(
    ("damage", "cause"), [({"gpuscalerRecording": 2}, "later gpuscaler"), ({"snapshot": {}}, "damaged at now")]
)
def test_a_recording_that_cannot_be_read_is_named(captured, tmp_path, damage, cause):
    whole = next(recordings_in(captured[0] / "now")).document()
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(json.dumps(whole | damage).encode()))

    result = gpuscaler("replay", tmp_path)

    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_failed_write_never_stops_scaling():
    def refuse(_):
        raise refusal("AccessDenied", "no", 403)

    with World(group("t4")).simulated() as sim:
        sim.clients, sim.account.answers["PutObject"] = replace(sim.clients, bucket="gone"), refuse
        submit(sim, pod("asr"))
        sim.run(minutes(2.5))

        assert "s3:PutObject" in sim.timeline.calls
        assert (sim.running(), len(sim.queue)) == (["ml/asr"], 0)


@pytest.mark.parametrize("name", sorted({each.parent.name for each in EVENTS.glob("*/*.json.gz")}))
def test_a_capture_in_events_is_still_decided_as_it_was_but_for_scale_in_protection(name):
    found = [each for recording in recordings_in(EVENTS / name) for each in differences(recording)]

    assert {(when, message.split()[0]) for when, message in found} == {("now", "protect")}


def test_the_values_of_other_tools_tags_and_a_lifecycle_hooks_token_are_not_recorded():
    tags = {"agent-key": "s3cret", f"{TAG}label/team": "speech"}
    detail = {"LifecycleActionToken": "s3cret", "NotificationMetadata": "s3cret"}
    hook = {"source": "aws.autoscaling", "detail-type": "EC2 Instance-launch Lifecycle Action", "detail": detail}

    made = recorded(World(group("t4", tags=tags)).submit(pod("asr", nodeSelector={"team": "speech"})), hook)

    assert "s3cret" not in json.dumps(made.document())
    assert "agent-key" in made.snapshot.account.groups[0].tags
    assert differences(made) == []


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
    world.state, world.groups["t4"]["DesiredCapacity"] = State(planned_pods=world.plan().loads), 1

    made = anonymous(world)

    assert made.snapshot.state.planned_pods == decide(made.snapshot, made.settings).loads != {}


def test_a_mark_that_names_a_tag_no_longer_ours_is_still_out_of_date():
    world = World(group("t4"))
    (tagging,) = world.plan().actions
    tags = tagging.set | {f"{TAG}resources/cpu": "3"}

    edited = World(group("t4", tags=tags))

    assert reasons(anonymous(edited)) == reasons(recorded(edited)) == ["TagsOutOfDate"]


def test_any_field_of_an_action_that_differs_is_shown():
    world = World(group("t4"))
    world.join("t4", **idle_for(minutes(30)))
    made = recorded(world)
    (removal,) = (each for each in made.plan["actions"] if each["kind"] == "remove")
    removal["decrement"] = False

    (_, then), (_, now) = differences(made)

    assert then.endswith("(decrement: false)")
    assert now.endswith("(decrement: true)")


def test_other_words_and_a_field_that_actions_have_gained_since_are_no_difference():
    made = recorded(World(group("t4")).submit(pod("asr")))
    launch = made.plan["actions"][0]
    del launch["size"]
    launch |= {"message": "buy one", "reason": "Renamed"}

    assert differences(made) == []


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The stack's bucket, empty, and a capture from it into tmp_path/out."""
    (tmp_path / "settings.yaml").write_text("cluster: prod")
    with World(group("t4")).simulated() as sim:
        sim.record_to("recordings")
        sim.account.answers["DescribeStacks"] = lambda _: OUTPUTS
        monkeypatch.setattr(capture, "live_aws", lambda _: sim.clients.aws)
        yield (
            lambda name, body: sim.clients.aws.s3.put_object(Bucket="recordings", Key=f"recordings/{name}", Body=body),
            lambda *flags: gpuscaler("capture", tmp_path / "out", "--config", tmp_path / "settings.yaml", *flags),
        )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [((), "no recording from 2026-12-01T12:00:00Z"), (("--until", "2026-12-01T11:00:00Z"), "before")],
)
def test_a_range_that_holds_nothing_is_an_error(bucket, flags, cause):
    result = bucket[1](*SINCE, *flags)

    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_stored_recording_that_cannot_be_read_is_named_and_costs_only_itself(bucket, tmp_path):
    (put, save), made = bucket, recorded(World(group("t4")))
    put("20261201T120000.000000Z-cut.json.gz", made.packed()[:100])
    put(made.name, made.packed())

    result = save(*SINCE)

    assert "Z-cut.json.gz is passed over: its gzip data is cut short" in result.stderr
    assert [each.name for each in (tmp_path / "out").iterdir()] == [made.name]


def test_a_capture_says_when_replacing_the_names_has_changed_a_decision(bucket):
    """Of two pods of one age the first by name is served, and a stand-in sorts after a word that stays."""
    put, save = bucket
    made = recorded(World(group("t4", maximum=1)).submit(pod("falcon", cpu="3"), pod("gpu")))
    put(made.name, made.packed())

    assert f"{made.name} is decided differently" in save(*SINCE, "--anonymize").stderr


def test_a_folder_of_unpacked_recordings_is_told_what_replay_takes(tmp_path):
    (tmp_path / "20261201T120000.000000Z.json").write_text(json.dumps(recorded(World(group("t4"))).document()))

    result = gpuscaler("replay", tmp_path)

    assert result.exit_code == 2
    assert "*.json.gz" in result.stderr


def test_the_hidden_files_that_macos_adds_to_a_folder_are_passed_over(tmp_path):
    made = recorded(World(group("t4")))
    (tmp_path / made.name).write_bytes(made.packed())
    (tmp_path / f"._{made.name}").write_bytes(b"\0\5\26\7")

    assert gpuscaler("replay", tmp_path).exit_code == 0


def test_a_write_waits_until_the_launch_is_made_and_the_lease_is_free():
    seen = []

    def look(_):
        seen.append((sim.clients.store.read().state.lease, sim.clients.account.groups()[0]["DesiredCapacity"]))
        return {}

    with World(group("t4")).submit(pod("asr")).simulated() as sim:
        sim.clients, sim.account.answers["PutObject"] = replace(sim.clients, bucket="slow"), look
        sim.run(minutes(0.5))

    assert seen[0] == (None, 1)


def test_a_decision_that_crashes_is_recorded(monkeypatch):
    monkeypatch.setattr("gpuscaler.reconcile.run.decide", lambda *_: 1 / 0)
    with World(group("t4")).submit(pod("asr")).simulated() as sim:
        sim.record_to("recordings")
        sim.queue.tick()
        with suppress(ZeroDivisionError):
            sim.invoke(sim.queue.receive())
        [stored] = sim.account.moto("s3", "ListObjectsV2", Bucket="recordings")["Contents"]
        body = sim.account.moto("s3", "GetObject", Bucket="recordings", Key=stored["Key"])["Body"].read()

    assert [each["name"] for each in json.loads(gzip.decompress(body))["snapshot"]["cluster"]["pods"]] == ["asr"]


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
