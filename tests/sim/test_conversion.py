import shutil
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

from gpuscaler.cli.anonymize import Anonymizer
from gpuscaler.kube.namespaces import format_pause
from gpuscaler.model.formatting import parse_duration
from gpuscaler.model.well_known import PAUSE
from gpuscaler.offline.compare import recordings_in
from gpuscaler.sim.convert.history import History
from gpuscaler.sim.convert.machines import machine_of
from gpuscaler.sim.scenario import replay
from gpuscaler.sim.world import Simulation
from tests.builders import NOW
from tests.recordings import gpuscaler

pytestmark = pytest.mark.slow

EVENTS = Path(__file__).parents[2] / "events"


def captured(source, folder, monkeypatch):
    """Replay the scenario, and save its recordings in the folder."""
    run = Simulation.run

    def run_and_save(world, span):
        world.record_to("recordings")
        run(world, span)
        for item in world.account.moto("s3", "ListObjectsV2", Bucket="recordings")["Contents"]:
            body = world.account.moto("s3", "GetObject", Bucket="recordings", Key=item["Key"])["Body"]
            (folder / Path(item["Key"]).name).write_bytes(body.read())

    folder.mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(Simulation, "run", run_and_save)
        return replay(source)


def converted(capture, folder, *more):
    result = gpuscaler("scenario", capture, folder, *more)
    assert result.exit_code == 0, result.output
    return yaml.safe_load((folder / "scenario.yaml").read_text())


@pytest.mark.parametrize("name", ["spot-interruption", "zone-sold-out", "lost-gpu", "time-slicing", "claims-from-zero"])
def test_a_captured_scenario_comes_to_the_same_end(name, tmp_path, monkeypatch):
    was = captured(EVENTS / name, tmp_path / "capture", monkeypatch)

    expect = converted(tmp_path / "capture", tmp_path / "new")["expect"]

    assert (expect["launched"], expect["nodes"]) == (was.launched, was.nodes)
    assert expect.get("running", []) == sorted(was.running)


def test_a_pause_and_its_end_are_steps(tmp_path, monkeypatch):
    source = shutil.copytree(EVENTS / "dropped-connection", tmp_path / "source")
    scenario = yaml.safe_load((source / "scenario.yaml").read_text())
    scenario["steps"] = [
        {"at": "0s", "apply": "pause"},
        {"at": "1s", "apply": "pod.yaml"},
        {"at": "90s", "apply": "go"},
    ]
    (source / "scenario.yaml").write_text(yaml.safe_dump(scenario | {"duration": "4m"}))
    for name, value in (("pause", format_pause(NOW + timedelta(hours=1), False)), ("go", None)):
        metadata = {"name": "gpuscaler", "annotations": {PAUSE: value}}
        (source / name).write_text(yaml.safe_dump({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
    captured(source, tmp_path / "capture", monkeypatch)

    expect = converted(tmp_path / "capture", tmp_path / "new")["expect"]

    assert expect["launched"] == {"t4": 1}
    assert timedelta(minutes=3) < parse_duration(expect["maxWait"]) < timedelta(minutes=5)


def test_a_released_capture_tests_the_teams_settings_file(tmp_path):
    settings, longer = tmp_path / "prod.yaml", tmp_path / "longer.yaml"
    settings.write_text("idleTimeout: 30s")
    longer.write_text("idleTimeout: 2h")

    scenario = converted(EVENTS / "recorded-burst", tmp_path / "burst", "--config", settings)
    result = gpuscaler("replay", tmp_path / "burst", "--config", longer)

    assert (scenario["settings"], scenario["expect"]["nodes"]) == ("../prod.yaml", {})
    assert result.exit_code == 1
    assert "$0.00/h" in result.output
    assert "$1.052/h" in result.output
    assert "NOT AS EXPECTED: the nodes cost" in result.output


def test_an_anonymous_capture_launches_as_many_nodes(tmp_path):
    anonymizer = Anonymizer()
    for recording in map(anonymizer.recording, recordings_in(EVENTS / "recorded-burst")):
        (tmp_path / recording.name).write_bytes(recording.packed())

    assert list(converted(tmp_path, tmp_path / "new")["expect"]["launched"].values()) == [2]
    assert replay(tmp_path / "new").failures == []


def test_what_is_not_carried_over_is_named(tmp_path):
    first = next(recordings_in(EVENTS / "recorded-burst"))
    groups = tuple(replace(group, weighted=True) for group in first.snapshot.account.groups)
    snapshot = replace(first.snapshot, account=replace(first.snapshot.account, groups=groups))
    (tmp_path / "one.json.gz").write_bytes(replace(first, snapshot=snapshot).packed())

    converted(tmp_path / "one.json.gz", tmp_path / "new")

    assert "# - Group.weighted of acme-l4, acme-t4" in (tmp_path / "new" / "scenario.yaml").read_text()


def test_settings_for_another_cluster_leave_no_scenario(tmp_path):
    (tmp_path / "other.yaml").write_text("cluster: other")
    recording = min((EVENTS / "recorded-burst").iterdir())

    result = gpuscaler("scenario", recording, tmp_path / "new", "--config", tmp_path / "other.yaml")

    assert (result.exit_code, (tmp_path / "new").exists()) == (2, False)
    assert "the settings are for the cluster 'other'" in result.output


def test_a_node_that_was_already_up_says_nothing_of_how_long_a_boot_takes():
    recording = next(
        each
        for each in recordings_in(EVENTS / "recorded-burst")
        if any(row["state"] in ("ready", "idle") for row in each.plan["nodes"])
    )
    group = next(group for group in recording.snapshot.account.groups if group.instances)
    old = replace(group, instances=tuple(replace(each, launched=NOW - timedelta(days=9)) for each in group.instances))
    snapshot = replace(recording.snapshot, account=replace(recording.snapshot.account, groups=(old,)))

    machine = machine_of(old, History([replace(recording, snapshot=snapshot)]), (), [])

    assert "devices" in machine
    assert not {"joinsAfter", "pluginAfter"} & machine.keys()


def test_launch_template_versions_are_named_as_left_out(tmp_path, monkeypatch):
    source = shutil.copytree(EVENTS / "upgrade-window", tmp_path / "source")
    scenario = yaml.safe_load((source / "scenario.yaml").read_text())
    new = scenario["steps"][0]["newVersion"]
    steps = [{"at": "0s", "newVersion": new}, {"at": "30s", "newVersion": new | {"data": {"ImageId": "ami-3"}}}]
    (source / "scenario.yaml").write_text(yaml.safe_dump(scenario | {"duration": "70s", "steps": steps}))
    captured(source, tmp_path / "capture", monkeypatch)

    converted(tmp_path / "capture", tmp_path / "new")

    text = (tmp_path / "new" / "scenario.yaml").read_text()
    assert "the older launch template versions or images of i-" in text
    assert "a change of the launch template of group t4" in text
