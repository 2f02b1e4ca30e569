"""What a reconcile records, and what it leaves out."""

import gzip
import json
from contextlib import suppress
from dataclasses import replace

from gpuscaler.offline.compare import differences
from gpuscaler.sim.moto_session import refusal
from tests.builders import (
    TAG,
    World,
    group,
    minutes,
    pod,
    submit,
)
from tests.recordings import contents, kinds, recorded


def test_each_reconcile_that_acts_is_recorded_and_a_quiet_one_is_not(captured):
    root, reconciles = captured

    assert {"launch", "tag", "remove"} <= {kind for actions in kinds(root / "plain") for kind, _ in actions}
    assert 0 < len(kinds(root / "part")) < len(kinds(root / "plain")) < reconciles - 3
    assert len(kinds(root / "now")) == 1


def test_no_environment_value_annotation_or_user_data_is_recorded(captured):
    kept = contents(captured[0] / "plain")

    assert "falcon/whisper-5" in kept
    assert "s3cret" not in kept


def test_a_failed_write_never_stops_scaling():
    def refuse(_):
        raise refusal("AccessDenied", "no", 403)

    with World(group("t4")).simulated() as sim:
        sim.clients, sim.account.answers["PutObject"] = replace(sim.clients, bucket="gone"), refuse
        submit(sim, pod("asr"))
        sim.run(minutes(2.5))

        assert "s3:PutObject" in sim.timeline.calls
        assert (sim.running(), len(sim.queue)) == (["ml/asr"], 0)


def test_the_values_of_other_tools_tags_and_a_lifecycle_hooks_token_are_not_recorded():
    tags = {"agent-key": "s3cret", f"{TAG}label/team": "speech"}
    detail = {"LifecycleActionToken": "s3cret", "NotificationMetadata": "s3cret"}
    hook = {"source": "aws.autoscaling", "detail-type": "EC2 Instance-launch Lifecycle Action", "detail": detail}

    made = recorded(World(group("t4", tags=tags)).submit(pod("asr", nodeSelector={"team": "speech"})), hook)

    assert "s3cret" not in json.dumps(made.document())
    assert "agent-key" in made.snapshot.account.groups[0].tags
    assert differences(made) == []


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
