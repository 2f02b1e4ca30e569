"""The queue and the timeline of `run`. tests/e2e runs the command as a process."""

import io
import json
from types import SimpleNamespace

import pytest

from gpuscaler.cli import run
from gpuscaler.cli.run_log import log_as_timeline
from gpuscaler.cli.run_queue import WarningQueue
from gpuscaler.handlers.memory_queue import MemoryQueue
from gpuscaler.log import logger
from gpuscaler.parsing.fields import rfc3339
from gpuscaler.sim.moto_session import refusal
from tests.builders import group, our_taints
from tests.reconcile.test_interruptions import WARNING, running_on_spot
from tests.recordings import gpuscaler
from tests.stacks import account_with, stack

URL = "https://sqs.us-east-1.amazonaws.com/123456789012/warnings"


def denied(_):
    raise refusal("AccessDenied", "no", 403)


@pytest.fixture
def timeline(monkeypatch):
    handler = logger.registered_handler
    for name, value in (("stream", io.StringIO()), ("formatter", handler.formatter), ("filters", [])):
        monkeypatch.setattr(handler, name, value)
    log_as_timeline()
    return lambda: [line.split(maxsplit=2)[2] for line in handler.stream.getvalue().splitlines()]


def run_until_idle(sim, queue, warnings=None):
    stop = []
    queue.arrived = SimpleNamespace(set=lambda: None, clear=lambda: None, wait=stop.append)
    run._reconcile_until(stop, sim.clients, queue, warnings)


def deliver(sim, body):
    """Have `run` take one message from SQS. Return what it then asked of SQS."""
    asked, now = [], str(int(sim.timeline.now().timestamp() * 1000))
    attributes = {"SentTimestamp": now, "ApproximateReceiveCount": "1"}
    message = {"MessageId": "1", "ReceiptHandle": "receipt", "Body": body, "Attributes": attributes}
    sim.account.answers |= {
        "ReceiveMessage": lambda _: {"Messages": [message]},
        "DeleteMessage": lambda _: asked.append("delete") or {},
        "ChangeMessageVisibility": lambda _: asked.append("give back") or {},
    }
    queue = MemoryQueue(sim.clients.clock)
    warnings = WarningQueue(sim.clients.aws, URL, queue)
    warnings.poll()
    sim.timeline.sleep(1)
    run_until_idle(sim, queue, warnings)
    return asked


def warning_for(sim):
    [instance] = sim.account.aliases.values()
    event = {"source": "aws.ec2", "detail-type": WARNING, "detail": {"instance-id": instance}}
    return json.dumps(event | {"time": rfc3339(sim.timeline.now())})


def test_a_warning_that_ec2_confirms_drains_the_node_and_is_deleted(timeline):
    with running_on_spot() as sim:
        sim.account.announce(warning_for(sim))

        assert deliver(sim, warning_for(sim)) == ["delete"]
        assert our_taints(sim)

    assert any(line.startswith("Node Draining") for line in timeline())
    assert not any("no queue" in line for line in timeline())


def test_a_warning_that_ec2_does_not_confirm_ends_nothing_and_is_given_back():
    with running_on_spot() as sim:
        assert deliver(sim, warning_for(sim)) == ["give back"]
        assert not our_taints(sim)


def test_a_warning_whose_reconcile_fails_is_given_back():
    with running_on_spot() as sim:
        sim.account.announce(warning_for(sim))
        sim.account.answers["DescribeAutoScalingGroups"] = denied

        assert deliver(sim, warning_for(sim)) == ["give back"]


def test_another_programs_message_is_not_deleted():
    with running_on_spot() as sim:
        assert deliver(sim, '{"order": 7}') == []


def test_with_no_queue_the_spot_groups_are_named(timeline):
    with running_on_spot(group("on-demand")) as sim:
        run_until_idle(sim, MemoryQueue(sim.clients.clock))

    (line,) = (line for line in timeline() if "--queue" in line)
    assert "the spot nodes of spot are not drained" in line


@pytest.mark.parametrize(
    ("url", "outputs", "tags", "cause"),
    [
        (URL, {"QueueUrl": URL}, denied, "belongs to a gpuscaler stack"),
        (URL, {}, lambda _: {"Tags": {"gpuscaler:version": "0.2.0"}}, "belongs to a gpuscaler stack"),
        (URL, {}, denied, "AccessDenied"),
        ("warnings", {}, denied, "takes an SQS queue's URL"),
    ],
)
def test_a_stacks_queue_or_one_that_cannot_be_read_is_refused(monkeypatch, url, outputs, tags, cause):
    monkeypatch.setattr(run, "_stop_on_signal", lambda: [0])
    deployed = stack("acme")
    deployed["Outputs"] += [{"OutputKey": key, "OutputValue": value} for key, value in outputs.items()]
    with account_with(deployed, ListQueueTags=tags, GetQueueAttributes=denied):
        result = gpuscaler("run", "--queue", url)

    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_the_timeline_has_one_line_for_each_record_but_usage(timeline):
    logger.info("launch 1 node", extra={"action": "launch", "event": "Nodes Requested"})
    logger.info("usage", extra={"usage": {}})
    logger.warning("two\nlines")

    assert [line.split() for line in timeline()] == [
        ["Nodes", "Requested", "launch", "1", "node"],
        ["warning", "two", "lines"],
    ]
