"""The generated manifest as the real authoriser reads it, and the tokens that the model of EKS lets in."""

import base64

import pytest

from gpuscaler.deploy.rbac import manifest
from gpuscaler.kube.rights import Right, cluster_rights
from gpuscaler.model.settings import parse_settings
from gpuscaler.model.well_known import kubernetes_group
from rig import eks
from rig.cluster import NODES, Cluster, StatusError
from rig.processes import eventually

pytestmark = pytest.mark.xdist_group("e2e")

SETTINGS = parse_settings(b"configMaps: [default/sharing]")


@pytest.fixture
def allows(cluster):
    def allows(right):
        resource, _, subresource = right.resource.partition("/")
        attributes = {"verb": right.verb, "group": right.api_group, "resource": resource, "subresource": subresource}
        spec = {
            "groups": [kubernetes_group(right.function), "system:authenticated"],
            "resourceAttributes": attributes | {"namespace": right.namespace, "name": right.name},
        }
        return cluster.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})["status"]["allowed"]

    cluster.apply_all(manifest(SETTINGS))
    return allows


def test_the_manifest_grants_every_right_and_nothing_next_to_one(allows):
    near_misses = [
        Right("reconcile", "get", "", "secrets", "gpuscaler", "state"),
        Right("reconcile", "list", "", "secrets"),
        Right("reconcile", "list", "", "configmaps", "gpuscaler"),
        Right("reconcile", "get", "", "configmaps", "kube-system", "aws-auth"),
        Right("reconcile", "get", "", "configmaps", "kube-system", "sharing"),
        Right("reconcile", "update", "", "configmaps", "default", "sharing"),
        Right("reconcile", "update", "", "configmaps", "default", "state"),
        Right("reconcile", "create", "", "configmaps", "kube-system"),
        Right("reconcile", "create", "", "pods", "default"),
        Right("reconcile", "create", "", "pods/exec", "default"),
        Right("reconcile", "patch", "", "nodes/status"),
        Right("watch", "patch", "", "nodes"),
        Right("watch", "get", "", "configmaps", "gpuscaler", "state"),
    ]

    eventually("every right is granted", lambda: all(map(allows, cluster_rights(SETTINGS))))

    assert list(filter(allows, near_misses)) == []


def as_another_role(token):
    url = base64.urlsafe_b64decode(token.removeprefix("k8s-aws-v1.") + "==").replace(b"WATCH", b"RECONCILE")
    return "k8s-aws-v1." + base64.urlsafe_b64encode(url).decode().rstrip("=")


@pytest.mark.usefixtures("rbac")
def test_a_token_lets_in_only_the_role_that_signed_it_for_this_cluster(plane):
    def status(token):
        try:
            Cluster(plane.server, plane.authority, token).get(NODES)
        except StatusError as error:
            return error.status
        return 200

    assert status(eks.token_of("gpuscaler:watch")) == 200
    assert status(eks.token_of("gpuscaler:watch", cluster="another")) == 401
    assert status(eks.token_of("unknown")) == 401
    assert status(as_another_role(eks.token_of("gpuscaler:watch"))) == 401
