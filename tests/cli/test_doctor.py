from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpuscaler.cli import live
from gpuscaler.cli.doctor.checks import checkup
from gpuscaler.cli.doctor.result import Health
from gpuscaler.cli.live import locate
from gpuscaler.cli.main import app
from gpuscaler.kube.reconciler_info import format_info
from gpuscaler.kube.transport import Reply
from gpuscaler.reconcile.run import reconcile_since
from gpuscaler.sim.moto_session import refusal
from tests import dra
from tests.addons import cluster_autoscaler_status, fresh_operator, helm, shared
from tests.builders import World, group, minutes

ROLE = "arn:aws:iam::123456789012:role/"


@contextmanager
def installed(world=None, forbidden=(), denied=(), **answers):
    """A sound installation, but for what is given."""
    outputs = {
        "ReconcileRoleArn": ROLE + "reconcile",
        "WatchRoleArn": ROLE + "watch",
        "Cluster": "prod",
        "RecordingBucket": "recordings",
        "DeadLetterUrl": "queue",
        "ReconcileLogs": "logs",
        "SecurityGroupId": "sg-functions",
    }
    stack = {
        "StackName": "gpuscaler-prod",
        "StackStatus": "UPDATE_COMPLETE",
        "Outputs": [{"OutputKey": k, "OutputValue": v} for k, v in outputs.items()],
    }

    def simulate(request):
        decisions = {name: "implicitDeny" if name in denied else "allowed" for name in request["ActionNames"]}
        return {"EvaluationResults": [{"EvalActionName": k, "EvalDecision": v} for k, v in decisions.items()]}

    def review(method, path, query, body=None):
        if not path.endswith("subjectaccessreviews"):
            return request(method, path, query, body)
        return Reply(201, {"status": {"allowed": body["spec"]["resourceAttributes"]["resource"] not in forbidden}})

    with (world or World(group("t4")).submit(helm())).simulated() as sim:
        request, sim.api.request = sim.api.request, review
        sim.account.answers |= {
            "DescribeStacks": lambda _: {"Stacks": [stack]},
            "SimulatePrincipalPolicy": simulate,
            "DescribeAccessEntry": lambda _: {
                "accessEntry": {"kubernetesGroups": ["gpuscaler:reconcile", "gpuscaler:watch"]}
            },
            "DescribeAlarms": lambda _: {"MetricAlarms": []},
            "GetQueueAttributes": lambda _: {"Attributes": {"ApproximateNumberOfMessages": "0"}},
            "GetServiceQuota": lambda _: {"Quota": {"Value": 64.0}},
            "DescribeCluster": lambda _: {"cluster": {"resourcesVpcConfig": {"endpointPublicAccess": True}}},
            "DescribeSecurityGroups": lambda _: {"SecurityGroups": []},
        } | answers
        sim.run(minutes(1.5))
        yield sim


def checked(sim):
    return list(checkup(sim.clients, Path("prod.yaml"), locate(sim.clients.aws, sim.clients.settings, None)))


def troubles(sim):
    return [(name, *result) for name, result in checked(sim) if result.health is not Health.OK]


def refusing(code):
    def answer(_):
        raise refusal(code, "no")

    return answer


def test_a_sound_installation_passes_every_check_and_is_not_changed():
    with installed() as sim:
        version, calls = sim.api.version, len(sim.timeline.calls)
        results = checked(sim)

        assert {result.health for _, result in results} == {Health.OK}
        assert len({name for name, _ in results}) == 12
        assert sim.api.version == version
        assert all(
            any(verb in call for verb in ("LIST", "GET", "Describe", "Get", "Simulate"))
            for call in sim.timeline.calls[calls:]
        )


def test_a_missing_right_to_an_optional_kind_is_only_a_warning():
    with installed(forbidden=["queues"]) as sim:
        assert [found[:3] for found in troubles(sim)] == [("RBAC", Health.WARNING, "reconcile may not list queues")]


@pytest.mark.parametrize("action", ["ec2:StopInstances", "ec2:StartInstances", "autoscaling:EnterStandby"])
@pytest.mark.parametrize(
    ("settings", "needed"),
    [({}, False), ({"scaleDown": "stop"}, True), ({"groups": {"t*": {"scaleDown": "stop"}}}, True)],
)
def test_the_rights_to_stop_and_start_are_asked_for_only_where_a_setting_uses_them(action, settings, needed):
    with installed(World(group("t4"), **settings).submit(helm()), denied=[action]) as sim:
        assert [(name, action in message) for name, _, message, _ in troubles(sim)] == [("IAM", True)] * needed


FAULTS = {
    "RBAC": ({"forbidden": ["daemonsets"]}, "gpuscaler manifest --config prod.yaml | kubectl apply -f -"),
    "IAM": ({"denied": ["autoscaling:SetDesiredCapacity"]}, "cdk deploy -c config=prod.yaml"),
    "IAM, the access entry": (
        {"DescribeAccessEntry": refusing("ResourceNotFoundException")},
        "aws eks create-access-entry",
    ),
    "groups": ({"world": World(group("t4", mode=None))}, "Key=gpuscaler:cluster"),
    "device plugin": (
        {"world": World(group("t4")).submit(helm({"a": shared(1)}))},
        "kubectl edit configmap -n nvidia sharing",
    ),
    "device plugin, an operator whose policy is not seen": (
        {"world": World(group("t4")).submit(fresh_operator()[0])},
        "kubectl get clusterpolicies.nvidia.com",
    ),
    "quotas": ({"GetServiceQuota": lambda _: {"Quota": {"Value": 0.0}}}, "--quota-code L-DB2E81BA --desired-value 40"),
    "other autoscalers": (
        {"world": World(group("t4")).submit(helm(), cluster_autoscaler_status("t4"))},
        "delete-tags --tags ResourceId=t4,",
    ),
    "other autoscalers, a policy": (
        {"DescribePolicies": lambda _: {"ScalingPolicies": [{"PolicyName": "cpu"}]}},
        "--policy-name cpu",
    ),
    "AZRebalance": (
        {"world": World(group("t4", zones=["us-east-1a", "us-east-1b"])).submit(helm())},
        "suspend-processes",
    ),
    "stack": (
        {"DescribeStacks": refusing("ValidationError"), "world": World(group("t4"), stack={}).submit(helm())},
        "cdk deploy",
    ),
    "run": ({"DescribeStacks": refusing("ValidationError")}, "gpuscaler run --config prod.yaml"),
    "stack, an alarm": (
        {"DescribeAlarms": lambda _: {"MetricAlarms": [{"AlarmName": "gpuscaler-prod-x"}]}},
        "gpuscaler-prod-x",
    ),
    "stack, dead letters": (
        {"GetQueueAttributes": lambda _: {"Attributes": {"ApproximateNumberOfMessages": "2"}}},
        "receive-message",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_found_and_comes_with_its_command(fault):
    changes, command = FAULTS[fault]
    with installed(**changes) as sim:
        found = {(name, command in fix) for name, health, _, fix in troubles(sim) if health is not Health.UNKNOWN}

    assert found == {(fault.partition(",")[0], True)}


def test_a_function_that_has_gone_quiet_is_noticed():
    with installed() as sim:
        sim.timeline.sleep(600)

        assert [message[:33] for *_, message, _ in troubles(sim)] == ["no reconcile has finished for 10m"]


def test_a_check_that_may_not_be_made_stops_no_other():
    with installed(SimulatePrincipalPolicy=refusing("AccessDenied")) as sim:
        assert [each[:2] for each in troubles(sim)] == [("IAM", Health.UNKNOWN)]


def test_with_no_way_into_the_cluster_it_fails_and_says_how_to_get_one():
    result = CliRunner().invoke(app, ["doctor"])

    assert result.exit_code == 1
    assert "aws eks update-kubeconfig" in result.stdout


def test_a_guardrail_on_regions_denies_nothing():
    def simulate(request):
        context = {entry["ContextKeyName"]: entry["ContextKeyValues"] for entry in request["ContextEntries"]}
        decision = "allowed" if context.get("aws:RequestedRegion") == ["us-east-1"] else "explicitDeny"
        return {"EvaluationResults": [{"EvalActionName": request["ActionNames"][0], "EvalDecision": decision}]}

    with installed(SimulatePrincipalPolicy=simulate) as sim:
        assert troubles(sim) == []


def test_a_denial_for_lack_of_a_context_value_is_unknown():
    denial = {"EvalActionName": "sqs:Send", "EvalDecision": "explicitDeny", "MissingContextValues": ["aws:SourceVpc"]}

    with installed(SimulatePrincipalPolicy=lambda _: {"EvaluationResults": [denial]}) as sim:
        ((check, health, message, _),) = troubles(sim)

    assert (check, health, "aws:SourceVpc" in message) == ("IAM", Health.UNKNOWN, True)


def doctor(sim, monkeypatch):
    monkeypatch.setattr(live, "live_clients", lambda _: (sim.clients, "https://127.0.0.1"))
    result = CliRunner().invoke(app, ["doctor"], catch_exceptions=False)
    return result.exit_code, {(line[:8].strip(), line[8:26].strip()) for line in result.stdout.splitlines()}


def surprise(*_):
    raise KeyError("Error")


@pytest.mark.parametrize(
    ("call", "check"),
    [("SimulatePrincipalPolicy", "IAM"), ("DescribeStacks", "stack"), ("DescribeAutoScalingGroups", "account")],
)
def test_a_surprise_makes_its_check_unknown_and_the_rest_still_run(monkeypatch, call, check):
    with installed(GetTemplate=refusing("AccessDenied")) as sim:
        sim.account.answers[call] = surprise
        _, lines = doctor(sim, monkeypatch)

    assert {("unknown", check), ("ok", "RBAC")} <= lines


@pytest.mark.parametrize("stacks", [lambda _: {"Stacks": []}, refusing("AccessDenied")])
@pytest.mark.parametrize(("forbidden", "status"), [([], 0), (["nodes"], 1)])
def test_a_run_with_no_stack_passes_if_its_user_has_the_rights(monkeypatch, stacks, forbidden, status):
    with installed(forbidden=forbidden, DescribeStacks=stacks) as sim:
        info = format_info(sim.clients.settings, "run", "", "")
        reconcile_since(replace(sim.clients, reconciler_info=info), "queue", sim.clients.clock.now())
        code, lines = doctor(sim, monkeypatch)

    assert (code, ("ok", "run") in lines) == (status, True)
    assert {name for health, name in lines if health not in ("ok", "")} == ({"RBAC"} if forbidden else set())


@pytest.mark.parametrize("in_use", [False, True])
def test_the_rights_for_dra_are_needed_once_it_is_in_use(in_use):
    world = World(group("t4")).submit(*([dra.nvidia_driver(), dra.device_class()] if in_use else [helm()]))
    with installed(world, forbidden=["resourceclaims"]) as sim:
        ((health, message, fix),) = (found[1:] for found in troubles(sim) if found[0] == "RBAC")

    assert (health is Health.FAILED, "DRA is in use" in message) == (in_use, in_use)
    assert fix.startswith("gpuscaler manifest")
