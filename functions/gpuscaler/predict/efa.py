"""Predict the EFA interfaces that a node advertises, which only the EFA device plugin does."""

from gpuscaler.model.dra_drivers import EFA_DRIVER
from gpuscaler.model.pool_settings import POOL_LABEL
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import EFA
from gpuscaler.model.role import Role
from gpuscaler.predict.draft import TEMPLATE, NodeDraft

_INSTALL = "helm install efa aws-efa-k8s-device-plugin --repo https://aws.github.io/eks-charts -n kube-system"


def offer_efa(node: NodeDraft) -> None:
    """Offer the launch template's EFA interfaces if the plugin will run. Otherwise record why there are none.

    Call it last: what a tag or a healthy node has said stands.
    """
    if EFA in node.resources:
        return
    if not node.bootstrap.efa_interfaces:
        node.why_not_offered[EFA] = "its launch template attaches no EFA interface" + _advice_for_a_pool(node)
    elif node.running(Role.EFA_PLUGIN):
        node.offer({EFA: node.bootstrap.efa_interfaces}, TEMPLATE)
    elif driver := next((daemon for daemon in node.publishers(EFA_DRIVER) if not node.why_not(daemon)), None):
        node.why_not_offered[EFA] = f"no {Role.EFA_PLUGIN} runs there, and {driver.key} hands EFA out through claims"
    elif node.installed(Role.EFA_PLUGIN):
        why = node.why_none_runs(Role.EFA_PLUGIN)
        node.why_not_offered[EFA] = why.message
        node.warn(Reason.PLUGIN_CANNOT_RUN, f"its nodes offer no {EFA}: {why.message}", why.subject)
    else:
        cause = f"no {Role.EFA_PLUGIN} DaemonSet was found; install it, with a toleration for any taint of the group"
        node.why_not_offered[EFA] = cause
        node.warn(Reason.PLUGIN_UNSEEN, f"its nodes have EFA interfaces, but offer no {EFA}: {cause}", hint=_INSTALL)


def _advice_for_a_pool(node: NodeDraft) -> str:
    if not (pool := node.bootstrap.labels.get(POOL_LABEL)):
        return ""
    if node.instance_type.efa_interfaces:
        return f"; set efa: true in the pool {pool}"
    return f", and a {node.instance_type.name} takes none; make a pool of larger types with efa: true"
