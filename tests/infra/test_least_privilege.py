"""What the functions ask for, held against what they are granted: it is enough, and there is no more.

`allows` is a model of IAM, for the few operators that the policies use. It fails on any other.
"""

import base64
import json
import logging
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from types import SimpleNamespace

import botocore
import pytest

from gpuscaler.aws.queue import SqsQueue
from gpuscaler.handlers.dependencies import cluster_endpoint
from gpuscaler.handlers.sqs_batch import handle_batch
from gpuscaler.handlers.watch_filters import watchers
from gpuscaler.kube.rights import USUAL_CONFIG_MAPS, cluster_rights
from gpuscaler.log import logger
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.settings import parse_settings
from gpuscaler.model.well_known import CLUSTER_TAG, MODE_TAG, PRICE_TAG
from gpuscaler.sim.scenario import replay
from tests.addons import daemon_set, helm, node_group, shared
from tests.builders import World, coscheduled, group, idle_for, kai, minutes, node, pod, pods, seconds, submit, volcano
from tests.infra.recording import recording_into

pytestmark = pytest.mark.xdist_group("cdk")

EVENTS = Path(__file__).parents[2] / "events"
FUNCTIONS = ("reconcile", "watch")
RIGHTS = cluster_rights(parse_settings(b"configMaps: [nvidia/sharing]"))
STOPPING = {
    *("autoscaling:EnterStandby", "autoscaling:ExitStandby"),
    *("ec2:StopInstances", "ec2:StartInstances", "ec2:CreateTags"),
}
BY_LAMBDA_ITSELF = {
    "reconcile": {
        *("logs:CreateLogStream", "logs:PutLogEvents"),
        *("sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"),
        "ssm:GetParameters",
    },
    "watch": {"logs:CreateLogStream", "logs:PutLogEvents"},
}
"""Lambda makes these calls in the function's role, as EC2 does to resolve an image, so no code of ours does."""


def a_launch_is_taken_back_beside_a_live_node():
    world = World(group("t4"), group("l4", "g6.xlarge"))
    with world.submit(pod("train", on=world.join("t4"))).simulated() as sim:
        sim.account.groups["t4"].failing = "We currently do not have sufficient g4dn.xlarge capacity."
        submit(sim, pod("asr"))
        sim.run(minutes(3))


def a_config_goes_and_its_tags_with_it():
    plugin = helm({"a": shared(4, renameByDefault=True)})
    with World(group("t4", mode="assist")).submit(plugin).simulated() as sim:
        sim.run(seconds(65))
        for item in sim.api.all("daemonsets"):
            sim.api.remove("daemonsets", item)
        sim.run(seconds(60))


def an_idle_node_is_drained_and_a_refused_pod_deleted():
    world = World(group("t4")).submit(node("system", "m5.2xlarge"))
    world.submit(pod("web", gpus=0, on=world.join("t4", **idle_for(minutes(20)))))
    busy = world.join("t4")
    world.submit(
        pod("train", on=busy), pod("asr", on=busy, phase="Failed", status={"reason": "UnexpectedAdmissionError"})
    )
    with world.simulated() as sim:
        sim.run(minutes(2))


def batch_schedulers_have_pods_that_wait():
    with World(group("t4")).submit(volcano("train", 2), coscheduled("tune", 2, 2), kai("rank", 2)).simulated() as sim:
        sim.run(seconds(5))


def a_pod_waits_for_its_claim():
    waiting = pod("asr", 0, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}])
    with World(group("t4")).submit(waiting).simulated() as sim:
        sim.run(seconds(65))


def a_dry_run_reads_all_that_can_matter():
    reply, tags = node_group("managed")
    apart = {"topologyKey": "kubernetes.io/hostname", "namespaceSelector": {"matchLabels": {"team": "ml"}}}
    work = pods(
        "asr",
        1,
        volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
    )
    managers = [
        daemon_set(f"nvidia-mig-manager-{name}", volumes=[{"name": "mig-parted-config", "configMap": {"name": name}}])
        for name in USUAL_CONFIG_MAPS
    ]
    attributes = {"VCpuCount": {"Min": 4, "Max": 4}, "MemoryMiB": {"Min": 0}, "AcceleratorNames": ["t4"]}
    warm = group("warm", template={"InstanceRequirements": attributes})
    with World(group("managed", tags=tags), warm, dryRun=True).submit(work, managers).simulated() as sim:
        sim.account.moto("autoscaling", "PutWarmPool", AutoScalingGroupName="warm")
        sim.account.answers |= {"DescribeWarmPool": lambda _: {}, "DescribeNodegroup": lambda _: reply}
        sim.run(seconds(65))


def messages_are_sent_returned_and_dead_lettered(stack):
    with World(group("t4")).submit(pod("asr")).simulated() as sim:
        sim.account.answers |= dict.fromkeys(("SendMessage", "ChangeMessageVisibility"), lambda _: {})
        queue = SqsQueue(sim.clients.aws, stack.queue_url, stack.dead_letter_url)
        for watcher in watchers(sim.clients, queue):
            watcher.step(1)
        sim.queue.send("not a message")
        sim.queue.tick()
        sim.function, sim.api.down = "reconcile", True
        handle_batch(sim.queue.receive(), sim.clients, queue)


def a_decision_is_recorded(stack):
    with World(group("t4")).submit(pod("asr")).simulated() as sim:
        sim.clients = replace(sim.clients, bucket=stack.outputs["RecordingBucket"].strip("<>"))
        sim.account.answers["PutObject"] = lambda _: {}
        sim.run(seconds(65))


def each_function_logs_in(stack):
    authority = base64.b64encode(Path(botocore.__file__).with_name("cacert.pem").read_bytes()).decode()
    server = "https://127.0.0.1"
    kubeconfig = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": server, "certificate-authority-data": authority}}],
        "users": [{"name": "it", "user": {"token": "testing"}}],
    }
    with World(group("t4")).simulated() as sim:
        sim.account.answers |= {
            "DescribeCluster": lambda _: {"cluster": {"endpoint": server, "certificateAuthority": {"data": authority}}},
            "GetSecretValue": lambda _: {"SecretString": json.dumps(kubeconfig)},
        }
        for sim.function in FUNCTIONS:
            cluster_endpoint(sim.clients.aws, stack.settings, sim.timeline)


def record(run):
    made = SimpleNamespace(aws=set(), kubernetes=set())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpuscaler.sim.world.Simulation", recording_into(made.aws, made.kubernetes))
        run()
    return made


@pytest.fixture(scope="module")
def made(stack):
    def run():
        for scenario in sorted(EVENTS.glob("*/scenario.yaml")):
            assert replay(scenario.parent).failures == []
        a_launch_is_taken_back_beside_a_live_node()
        a_config_goes_and_its_tags_with_it()
        an_idle_node_is_drained_and_a_refused_pod_deleted()
        batch_schedulers_have_pods_that_wait()
        a_pod_waits_for_its_claim()
        a_dry_run_reads_all_that_can_matter()
        messages_are_sent_returned_and_dead_lettered(stack)
        a_decision_is_recorded(stack)
        each_function_logs_in(stack)

    return record(run)


@pytest.fixture(scope="module")
def changes(made):
    """The calls that change something which is not the stack's own."""
    reads = ("Describe", "Get")
    others = [each for each in made.aws if not each.action.startswith(("sqs:", "s3:", "events:"))]
    return [each for each in others if not each.action.split(":")[1].startswith(reads)]


def listed(value):
    return value if isinstance(value, list) else [value]


def holds(operator, key, wanted, call):
    match operator, key.partition("/"):
        case "StringEquals", (prefix, _, tag) if prefix == f"{call.action.partition(':')[0]}:ResourceTag":
            return call.tags.get(tag) in listed(wanted)
        case "ForAllValues:StringLike", ("aws:TagKeys", _, _):
            return all(any(fnmatchcase(each, pattern) for pattern in listed(wanted)) for each in call.tag_keys)
        case "Null", ("aws:TagKeys", _, _):
            return bool(call.tag_keys) == (wanted == "false")
    raise NotImplementedError(f"{operator} on {key}, for {call.action}")


def allows(stack, call):
    statement = stack.grants(call.function).get(call.action)
    return (
        statement is not None
        and statement["Effect"] == "Allow"
        and any(fnmatchcase(call.resource, pattern) for pattern in listed(statement["Resource"]))
        and all(
            holds(operator, key, wanted, call)
            for operator, keys in statement.get("Condition", {}).items()
            for key, wanted in keys.items()
        )
    )


def covers(right, request):
    return right == replace(request, namespace=right.namespace and request.namespace, name=right.name and request.name)


def test_the_policies_allow_every_aws_call_on_its_resource_and_with_its_tag_keys(stack, made):
    assert [call for call in made.aws if not allows(stack, call)] == []


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_policy_allows_no_action_that_its_function_never_takes(stack, made, function):
    taken = {call.action for call in made.aws if call.function == function}

    assert stack.grants(function).keys() - taken == BY_LAMBDA_ITSELF[function]


@pytest.mark.parametrize("name", ["secret_name", "secret_arn"])
def test_off_eks_the_secret_takes_the_place_of_every_eks_action(stacks, name):
    stack = stacks[name]

    calls = record(lambda: each_function_logs_in(stack)).aws

    assert sorted(call.function for call in calls if allows(stack, call)) == sorted(FUNCTIONS)
    for call in calls:
        on_eks = {action for action in stacks["eks"].grants(call.function) if not action.startswith("eks:")}
        assert stack.grants(call.function).keys() == on_eks - STOPPING | {call.action}


def test_the_rights_to_stop_and_start_are_granted_only_where_a_setting_uses_them(stack, private):
    assert (stack.settings.uses_stop, private.settings.uses_stop) == (True, False)
    granted = {action for statement in private.statements("reconcile") for action in listed(statement["Action"])}

    assert stack.grants("reconcile").keys() - granted == STOPPING


@pytest.mark.parametrize("cluster", [{}, {CLUSTER_TAG: "staging"}])
def test_no_change_is_allowed_without_this_clusters_tag(stack, changes, cluster):
    elsewhere = [replace(call, tags=FrozenDict({MODE_TAG: "scale"} | cluster)) for call in changes]

    assert {call.action for call in elsewhere if allows(stack, call)} == set()


@pytest.mark.parametrize(
    ("mode", "allowed"),
    [
        ({}, set()),
        ({MODE_TAG: "observe"}, set()),
        ({MODE_TAG: "assist"}, {"autoscaling:CreateOrUpdateTags", "autoscaling:DeleteTags"}),
    ],
)
def test_a_groups_mode_is_a_brake_that_iam_enforces(stack, changes, mode, allowed):
    to_groups = [call for call in changes if call.action.startswith("autoscaling:")]
    braked = [replace(call, tags=FrozenDict({CLUSTER_TAG: "prod"} | mode)) for call in to_groups]

    assert {call.action for call in braked if allows(stack, call)} == allowed


@pytest.mark.parametrize("key", [CLUSTER_TAG, MODE_TAG, PRICE_TAG, "k8s.io/cluster-autoscaler/enabled", "team"])
def test_no_tag_but_ours_can_be_written_or_deleted(stack, changes, key):
    writes = [call for call in changes if call.action.endswith("Tags")]

    assert writes
    for call in writes:
        assert not allows(stack, replace(call, tag_keys=(*call.tag_keys, key)))
        assert not allows(stack, replace(call, tag_keys=()))


def test_the_cluster_rights_cover_every_request(made):
    assert sorted(request for request in made.kubernetes if not any(covers(right, request) for right in RIGHTS)) == []


def test_every_cluster_right_is_the_only_one_for_some_request(made):
    covering = [[right for right in RIGHTS if covers(right, request)] for request in made.kubernetes]

    assert [right for right in RIGHTS if [right] not in covering] == []


def test_what_may_be_secret_in_a_pod_or_in_user_data_is_written_nowhere(caplog):
    secret = "hunter2"
    work = pod("asr", annotations={"kubectl.kubernetes.io/last-applied-configuration": secret})
    work["spec"]["containers"][0] |= {"env": [{"name": "KEY", "value": secret}], "args": [f"--key={secret}"]}
    script = f"#!/bin/bash\nKEY={secret}\nlog-in $KEY\n/etc/eks/bootstrap.sh prod --b64-cluster-ca {secret}\n"
    logging.getLogger(logger.name).addHandler(caplog.handler)
    try:
        with World(group("t4", user_data=script)).submit(work).simulated() as sim:
            sim.run(minutes(3))
            written = [*map(sim.api.all, ("configmaps", "events", "nodes")), sim.plans]
            written += [sim.account.groups["t4"].describe()["Tags"], [vars(each) for each in caplog.records]]
    finally:
        logging.getLogger(logger.name).removeHandler(caplog.handler)

    assert all(written)
    assert secret not in repr(written)
