"""The names of the tags, labels, annotations and taints that gpuscaler reads or writes."""

import re
from collections.abc import Container
from hashlib import sha256

NAMESPACE = "gpuscaler"
RECORDINGS_PREFIX = "recordings/"

CLUSTER_TAG = "gpuscaler:cluster"
VERSION_TAG = "gpuscaler:version"
MODE_TAG = "gpuscaler:mode"
PRICE_TAG = "gpuscaler:hourly-price"
OWN_TAGS_TAG = "gpuscaler:own-tags"
STANDBY_PHASE_TAG = "gpuscaler:heading"
TEMPLATE_TAG = "k8s.io/cluster-autoscaler/node-template/"
RESOURCE_TAG = TEMPLATE_TAG + "resources/"
LABEL_TAG = TEMPLATE_TAG + "label/"
TAINT_TAG = TEMPLATE_TAG + "taint/"
MAX_TAGS = 50
"""The most tags that AWS allows on an Auto Scaling group."""

HOSTNAME = "kubernetes.io/hostname"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
ZONE_LABELS = (ZONE, "failure-domain.beta.kubernetes.io/zone", "topology.ebs.csi.aws.com/zone")
AWS_TOPOLOGY = "topology.k8s.aws/"
ZONE_ID = AWS_TOPOLOGY + "zone-id"
NETWORK_LAYER = AWS_TOPOLOGY + "network-node-layer-"
UNKNOWN_VALUE = "an unknown value in "
"""With a zone's name, the value of a predicted label that EC2 decides at the launch. No real label can have it."""
REGION_LABELS = (REGION, "failure-domain.beta.kubernetes.io/region")
MARKET_LABELS = (
    *("gpuscaler/capacity-type", "karpenter.sh/capacity-type", "eks.amazonaws.com/capacityType"),
    *("node.kubernetes.io/lifecycle", "node-lifecycle"),
)
"""On a spot node, each that is there has the value "spot", in some case."""
ACCELERATOR_LABEL = "k8s.amazonaws.com/accelerator"

PAUSE = "gpuscaler/pause"
CLOSED_BREAKERS = "gpuscaler/closed-breakers"
"""These two are on our Namespace."""

LABELLED = "gpuscaler/labelled"
OWN_LABELS = "gpuscaler/own-labels"
PROTECTED = "gpuscaler/protected"
IDLE_SINCE = "gpuscaler/idle-since"
UNHEALTHY_SINCE = "gpuscaler/unhealthy-since"
USABLE = "gpuscaler/first-usable"
LEAVING_SINCE = "gpuscaler/leaving-since"
ENDS_AT = "gpuscaler/ends-at"
CLOSED_EVENTS = "gpuscaler/closed-events"
MAINTENANCE_UNTIL = "gpuscaler/maintenance-until"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DAEMON_SET_POD = "cluster-autoscaler.kubernetes.io/daemonset-pod"
KARPENTER_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DO_NOT_DISRUPT = (
    *("gpuscaler/do-not-disrupt", KARPENTER_DO_NOT_DISRUPT, "karpenter.sh/do-not-evict"),
    *("karpenter.sh/do-not-consolidate", "cluster-autoscaler.kubernetes.io/scale-down-disabled"),
)
JOB_LABELS = (
    "leaderworkerset.sigs.k8s.io/group-key",
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
)
"""Each names a distributed job, which fails when it loses any of its pods."""
KEPT_ANNOTATIONS = (*("gpuscaler/", "cluster-autoscaler.kubernetes.io/", "karpenter.sh/do-not"),)
"""Only these and the gangs' are read: kubectl keeps a whole manifest, environment values included, in another."""

HARDWARE_CONDITION = "AcceleratedHardwareReady"

LEAVING_TAINT = "gpuscaler/leaving"
UNHEALTHY_TAINT = "gpuscaler/unhealthy"
OUR_TAINTS = (LEAVING_TAINT, UNHEALTHY_TAINT)
SPARSE_TAINT = "gpuscaler/sparse"
CORDON_TAINT = "node.kubernetes.io/unschedulable"
TERMINATION_HANDLER = "aws-node-termination-handler/"
"""The prefix of the taints and labels that it leaves on a node that it has drained."""
CONTROL_PLANE = (
    *(
        "node-role.kubernetes.io/control-plane",
        "node-role.kubernetes.io/controlplane",
        "node-role.kubernetes.io/master",
    ),
    *("node-role.kubernetes.io/etcd", "node.kubernetes.io/microk8s-controlplane"),
)
"""As labels or as taints."""
OTHER_REMOVAL_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")

_STARTUP_TAINT_PREFIXES = (
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
    "cni.istio.io/not-ready",
    "readiness.k8s.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)


def is_startup_taint(key: str, further: Container[str] = ()) -> bool:
    """Return whether something on the node lifts this taint when it has come up, as Cilium and the CSI drivers do."""
    return key.startswith(_STARTUP_TAINT_PREFIXES) or key.endswith("/agent-not-ready") or key in further


def accelerator_name(model: str) -> str:
    """Return the value of the accelerator label.

    Cluster Autoscaler needs only the label's presence, so the value is for people.
    """
    return "nvidia-" + model.lower().replace(" ", "-")


def stack_name(cluster: str) -> str:
    """Return a stack name that CloudFormation accepts.

    The digest keeps `a_b` from deploying over the stack of `a-b`.
    """
    plain = re.sub(r"[^0-9A-Za-z]", "-", cluster)[:100]
    digest = "" if plain == cluster else "-" + sha256(cluster.encode()).hexdigest()[:8]
    return f"gpuscaler-{plain}{digest}"


def kubernetes_group(function: str) -> str:
    """Return the Kubernetes group to which the manifest binds a function's rights."""
    return f"gpuscaler:{function}"
