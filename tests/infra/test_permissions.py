from fnmatch import fnmatchcase
from importlib.resources import files

import pytest
import yaml

pytestmark = pytest.mark.xdist_group("cdk")

each_function = pytest.mark.parametrize("function", ["reconcile", "watch"])


def is_a_read(action):
    return action.partition(":")[2].startswith(("Describe", "Get"))


def kubernetes_rules(group):
    """Each rule that the manifest binds to the group, with the namespace it holds in (None for all)."""
    objects = list(yaml.safe_load_all(files("gpuscaler_cdk").joinpath("rbac.yaml").read_text()))
    roles = {(each["kind"], each["metadata"]["name"]): each for each in objects if "rules" in each}
    for binding in objects:
        if group in [subject["name"] for subject in binding.get("subjects", []) if subject["kind"] == "Group"]:
            for rule in roles[binding["roleRef"]["kind"], binding["roleRef"]["name"]]["rules"]:
                yield binding["metadata"].get("namespace"), rule


def may(stack, function, verb, resource, namespace=None, name=None):
    role = stack.function(function)["Role"]
    (entry,) = (each for each in stack.all("AWS::EKS::AccessEntry").values() if each["PrincipalArn"] == role)
    assert entry["ClusterName"] == stack.settings.cluster
    return any(
        scope in (None, namespace)
        and {verb, "*"} & set(rule["verbs"])
        and {resource, "*"} & set(rule["resources"])
        and name in rule.get("resourceNames", [name])
        for group in entry["KubernetesGroups"]
        for scope, rule in kubernetes_rules(group)
    )


def test_only_this_clusters_groups_in_scale_mode_can_be_resized(stack):
    assert stack.grants("reconcile")["autoscaling:SetDesiredCapacity"]["Condition"] == {
        "StringEquals": {
            "autoscaling:ResourceTag/gpuscaler:cluster": "prod",
            "autoscaling:ResourceTag/gpuscaler:mode": "scale",
        }
    }


@each_function
def test_every_change_is_to_the_stacks_own_resources_or_needs_the_opt_in_tag(stack, function):
    own = (stack.queue_arn, stack.dead_letter_arn, stack.arn(stack.function(function)["LoggingConfig"]["LogGroup"]))

    for action, statement in stack.grants(function).items():
        needs_the_tag = "ResourceTag/gpuscaler:cluster" in str(statement.get("Condition"))
        assert is_a_read(action) or statement["Resource"] in own or needs_the_tag, action


def test_watch_can_change_nothing_but_the_queue_and_its_logs(stack):
    grants = stack.grants("watch")

    assert {action for action in grants if not is_a_read(action) and "logs:" not in action} == {"sqs:SendMessage"}
    assert grants["sqs:SendMessage"]["Resource"] == stack.queue_arn


def test_reconcile_can_take_and_return_messages_and_send_only_dead_letters(stack):
    grants = stack.grants("reconcile")

    for action in ("ReceiveMessage", "DeleteMessage", "GetQueueAttributes", "ChangeMessageVisibility"):
        assert grants[f"sqs:{action}"]["Resource"] == stack.queue_arn
    assert grants["sqs:SendMessage"]["Resource"] == stack.dead_letter_arn


@each_function
def test_on_eks_a_function_reads_its_own_cluster_and_no_secret(stack, function):
    grants = stack.grants(function)

    assert grants["eks:DescribeCluster"]["Resource"].endswith(":cluster/prod")
    assert "secretsmanager:GetSecretValue" not in grants


@each_function
def test_a_secret_given_by_name_admits_no_secret_of_a_longer_name(stacks, function):
    resource = stacks["secret_name"].grants(function)["secretsmanager:GetSecretValue"]["Resource"]
    pattern = resource.partition(":secret:")[2]

    assert fnmatchcase("lab/kubeconfig-Ab12Cd", pattern)
    assert not fnmatchcase("lab/kubeconfig-admin-Ab12Cd", pattern)


@each_function
def test_a_secret_given_by_arn_takes_the_place_of_eks(stacks, function):
    stack = stacks["secret_arn"]
    grants = stack.grants(function)

    assert grants["secretsmanager:GetSecretValue"]["Resource"] == stack.settings.kubeconfig_secret
    assert "eks:DescribeCluster" not in grants
    assert not stack.all("AWS::EKS::AccessEntry")


def test_watch_can_follow_pods_but_not_write_the_state(stack):
    assert may(stack, "watch", "list", "pods")
    assert may(stack, "watch", "watch", "pods")
    assert not may(stack, "watch", "update", "configmaps", "gpuscaler", "state")


def test_reconcile_can_read_the_cluster_and_keep_its_state(stack):
    assert may(stack, "reconcile", "list", "pods")
    assert may(stack, "reconcile", "list", "nodes")
    assert may(stack, "reconcile", "create", "configmaps", "gpuscaler")
    for name in ("state", "state-dry-run"):
        assert may(stack, "reconcile", "get", "configmaps", "gpuscaler", name)
        assert may(stack, "reconcile", "update", "configmaps", "gpuscaler", name)


@each_function
def test_secrets_and_other_config_maps_are_out_of_reach(stack, function):
    assert not may(stack, function, "get", "secrets", "gpuscaler", "state")
    assert not may(stack, function, "list", "secrets", "gpuscaler")
    assert not may(stack, function, "update", "configmaps", "gpuscaler", "other")
    assert not may(stack, function, "create", "configmaps", "kube-system")
