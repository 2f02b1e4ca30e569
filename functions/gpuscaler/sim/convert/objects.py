"""Writes model values as the Kubernetes objects that parse to them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

from gpuscaler.kube import kinds
from gpuscaler.kube.capacity_requests import PREFIX as REQUEST_PREFIX
from gpuscaler.kube.constraints import REQUIRED
from gpuscaler.kube.namespaces import format_closed_breakers, format_pause
from gpuscaler.model.addons import CONFIG_LABEL, DaemonSet
from gpuscaler.model.constraints import NodeTerm, PodTerm, Selector, Taint
from gpuscaler.model.dra import ClaimSource
from gpuscaler.model.dra_drivers import COMPUTE_DOMAIN_DRIVER, EFA_DRIVER, NEURON_DRIVER, NVIDIA_DRIVER
from gpuscaler.model.node import Node
from gpuscaler.model.pod import DEFAULT_SCHEDULER, Container, Pod, PodRequirements
from gpuscaler.model.resources import PODS, format_quantity
from gpuscaler.model.role import Role
from gpuscaler.model.snapshot import Cluster
from gpuscaler.model.storage import Claim
from gpuscaler.model.well_known import CLOSED_BREAKERS, NAMESPACE, PAUSE
from gpuscaler.parsing.fields import rfc3339
from gpuscaler.sim.api_server import Object

_CONTAINER_NAMES = {
    Role.NFD: "nfd-worker",
    Role.DRIVER: "nvidia-driver-ctr",
    Role.TOOLKIT: "nvidia-container-toolkit",
    Role.VALIDATOR: "nvidia-operator-validator",
    Role.PLUGIN: "nvidia-device-plugin",
    Role.GFD: "gpu-feature-discovery",
    Role.MPS: "mps-control-daemon",
    Role.MIG_MANAGER: "nvidia-mig-manager",
    Role.AMD_PLUGIN: "amdgpu-device-plugin",
    Role.NEURON_PLUGIN: "neuron-device-plugin",
    Role.GAUDI_PLUGIN: "habanalabs-device-plugin",
    Role.DRA_DRIVER: "gpu-dra-driver",
    Role.EFA_PLUGIN: "efa-device-plugin",
}
"""A recording keeps an add-on's role and not its image. These names give the same role."""
_DRIVER_CONTAINERS = {
    NVIDIA_DRIVER: {"name": "gpus", "image": "dra-driver-nvidia-gpu"},
    COMPUTE_DOMAIN_DRIVER: {"name": "compute-domains", "image": "dra-driver-nvidia-gpu"},
    NEURON_DRIVER: {"name": "neuron-dra-driver"},
    EFA_DRIVER: {"name": "dranet"},
}


def filled(**fields: Any) -> Object:
    """Return the fields that have a value, with times as RFC 3339."""
    return {key: rfc3339(value) if isinstance(value, datetime) else value for key, value in fields.items() if value}


def quantities(resources: Mapping[str, int]) -> dict[str, str]:
    return {name: format_quantity(name, value) for name, value in resources.items()}


def taint_objects(taints: Iterable[Taint]) -> list[Object]:
    return [filled(**asdict(taint)) for taint in taints]


def kube_object(kind: kinds.Resource, key: str, metadata: Object | None = None, **sections: Any) -> Object:
    namespace, _, name = key.rpartition("/")
    return {
        "apiVersion": f"{kind.api_group}/{kind.versions[0]}".lstrip("/"),
        "kind": kind.name,
        "metadata": filled(name=name, namespace=namespace) | (metadata or {}),
    } | filled(**sections)


def pod_object(pod: Pod, bound: bool) -> Object:
    """Write a pod as it stands on its node if `bound`, and otherwise as it was submitted."""
    owners = [{"controller": True, "kind": pod.owner.kind, "name": pod.owner.name}] if pod.owner else []
    metadata = filled(labels=pod.labels, annotations=pod.annotations, ownerReferences=owners)
    volumes = [{"name": name, "emptyDir": {}} for name in pod.local_volumes]
    spec = _pod_spec(pod.requirements, pod.role) | filled(
        priority=pod.priority,
        schedulerName=pod.scheduler != DEFAULT_SCHEDULER and pod.scheduler,
        runtimeClassName=pod.sees_devices and "nvidia",
        schedulingGates=[{"name": name} for name in pod.gates],
        resourceClaims=list(map(_claim_entry, pod.resource_claims, pod.claim_sources)),
        volumes=volumes + [_claim_volume(pod, claim, place) for place, claim in enumerate(pod.claims)],
    )
    if not bound:
        return kube_object(kinds.POD, pod.key, metadata, spec=spec)
    conditions = [filled(type="Ready", status=str(pod.ready), lastTransitionTime=pod.ready_changed)]
    conditions += [filled(type="PodScheduled", status="True", lastTransitionTime=pod.bound)] if pod.bound else []
    containers = pod.containers or (
        () if pod.runs_a_container is None else (_unready_container(pod.runs_a_container, pod.restarts),)
    )
    status = filled(
        phase=pod.phase,
        reason=pod.reason,
        conditions=conditions,
        resourceClaimStatuses=[
            {"name": name, "resourceClaimName": source.claim}
            for name, source in zip(pod.resource_claims, pod.claim_sources, strict=False)
            if source.template
        ],
        extendedResourceClaimStatus=filled(resourceClaimName=extended_claim(pod)),
        initContainerStatuses=[_container_status(container) for container in containers if container.init],
        containerStatuses=[_container_status(container) for container in containers if not container.init],
    )
    metadata |= filled(creationTimestamp=pod.created, deletionTimestamp=pod.ends)
    return kube_object(kinds.POD, pod.key, metadata, spec=spec | {"nodeName": pod.node}, status=status)


def _claim_entry(name: str, source: ClaimSource) -> Object:
    named = (
        {"resourceClaimTemplateName": source.template} if source.template else filled(resourceClaimName=source.claim)
    )
    return {"name": name} | named


def extended_claim(pod: Pod) -> str:
    """Return the name of the claim that the scheduler made for a bound pod's extended resources, or ""."""
    return pod.resource_claims[-1] if pod.node and len(pod.resource_claims) > len(pod.claim_sources) else ""


def _unready_container(runs: bool, restarts: int) -> Container:
    waiting = "" if runs else "CrashLoopBackOff" if restarts else "ContainerCreating"
    return Container("main", init=False, ready=False, waiting=waiting, restarts=restarts)


def _container_status(container: Container) -> Object:
    began = container.crashed and container.last_ran is not None and container.crashed - container.last_ran
    return {"name": container.name, "ready": container.ready} | filled(
        restartCount=container.restarts,
        state=container.waiting and {"waiting": {"reason": container.waiting}},
        lastState=container.crashed and {"terminated": filled(startedAt=began, finishedAt=container.crashed)},
    )


def _claim_volume(pod: Pod, claim: Claim, place: int) -> Object:
    if claim == Claim(claim.key):
        return {"name": f"claim-{place}", "persistentVolumeClaim": {"claimName": claim.key.partition("/")[2]}}
    template = {"spec": _claim_spec(claim)}
    return {"name": claim.key.removeprefix(f"{pod.key}-"), "ephemeral": {"volumeClaimTemplate": template}}


def _claim_spec(claim: Claim) -> Object:
    named = {} if claim.storage_class is None else {"storageClassName": claim.storage_class}
    return filled(volumeName=claim.volume, accessModes=claim.one_node and ["ReadWriteOnce"]) | named


def _pod_spec(needs: PodRequirements, role: Role) -> Object:
    """Write the requests as one container's, with further containers where no single one asks for all the devices."""
    rest = {name: value for name, value in needs.requests.items() if name != PODS}
    shares: list[dict[str, int]] = []
    while rest or not shares:
        shares.append({name: min(value, needs.most_to_a_container.get(name) or value) for name, value in rest.items()})
        rest = {name: value - shares[-1][name] for name, value in rest.items() if value > shares[-1][name]}
    containers = [
        filled(
            name=f"extra-{place}" if place else _CONTAINER_NAMES.get(role, "main"),
            resources=filled(requests=quantities(share)),
        )
        for place, share in enumerate(shares)
    ]
    ports = [{"hostPort": port.number, "protocol": port.protocol, "hostIP": port.address} for port in needs.ports]
    containers[0] |= filled(ports=ports)
    spread = [
        _pod_term(constraint.term, with_namespaces=False)
        | {"maxSkew": constraint.max_skew, "whenUnsatisfiable": "DoNotSchedule"}
        | filled(
            minDomains=constraint.min_domains != 1 and constraint.min_domains,
            nodeAffinityPolicy=not constraint.honours_affinity and "Ignore",
            nodeTaintsPolicy=constraint.honours_taints and "Honor",
        )
        for constraint in needs.spread
    ]
    return filled(
        containers=containers,
        nodeSelector={requirement.key: requirement.values[0] for requirement in needs.node_selector},
        affinity=filled(
            nodeAffinity=needs.node_affinity is not None and {REQUIRED: node_selector(needs.node_affinity)},
            podAffinity=needs.affinity and {REQUIRED: list(map(_pod_term, needs.affinity))},
            podAntiAffinity=needs.anti_affinity and {REQUIRED: list(map(_pod_term, needs.anti_affinity))},
        ),
        tolerations=[filled(**asdict(toleration)) for toleration in needs.tolerations],
        topologySpreadConstraints=spread,
    )


def _expressions(selector: Selector) -> list[Object]:
    return [filled(**asdict(requirement)) for requirement in selector]


def _selector(key: str, selector: Selector | None) -> Object:
    return {} if selector is None else {key: filled(matchExpressions=_expressions(selector))}


def node_selector(terms: Sequence[NodeTerm]) -> Object:
    written = [filled(matchExpressions=_expressions(t.labels), matchFields=_expressions(t.fields)) for t in terms]
    return {"nodeSelectorTerms": written}


def _pod_term(term: PodTerm, with_namespaces: bool = True) -> Object:
    return (
        filled(topologyKey=term.key, namespaces=with_namespaces and term.namespaces)
        | _selector("labelSelector", term.selector)
        | _selector("namespaceSelector", term.namespace_selector)
    )


def node_object(node: Node, zone: str) -> Object:
    metadata = filled(labels=node.labels, annotations=node.annotations, creationTimestamp=node.created)
    spec = filled(
        providerID=node.instance and f"aws:///{zone}/{node.instance}",
        taints=taint_objects(node.taints),
        unschedulable=node.cordoned,
    )
    status = filled(
        allocatable=quantities(node.allocatable),
        capacity=quantities(node.capacity),
        conditions=[
            filled(type=c.type, status=c.status, reason=c.reason, message=c.message, lastTransitionTime=c.since)
            for c in node.conditions
        ],
        addresses=node.internal_ip and [{"type": "InternalIP", "address": node.internal_ip}],
        nodeInfo=filled(kernelVersion=node.kernel, kubeletVersion=node.minor_version and f"v1.{node.minor_version}.0"),
    )
    return kube_object(kinds.NODE, node.name, metadata) | {"spec": spec, "status": status}


def _daemon_set_object(daemon: DaemonSet) -> Object:
    spec, source = _pod_spec(daemon.requirements, daemon.role), daemon.source
    options = filled(
        CONFIG_FILE=source.fixed_key and f"/config/{source.fixed_key}",
        NODE_LABEL=source.node_label != CONFIG_LABEL and source.node_label,
        DEFAULT_CONFIG=source.default_key,
        FALLBACK_STRATEGIES=",".join(source.fallbacks),
        MIG_STRATEGY=source.mig_strategy,
    )
    spec["containers"][0] |= filled(
        image=source.version and f"k8s-device-plugin:v{'.'.join(map(str, source.version))}",
        env=[{"name": name, "value": value} for name, value in options.items()],
    )
    spec["containers"] += [_DRIVER_CONTAINERS[driver] for driver in daemon.dra_drivers]
    spec |= filled(resourceClaims=[_claim_entry(f"claim-{n}", each) for n, each in enumerate(daemon.claim_sources)])
    if source.config_map:
        volume = "mig-parted-config" if daemon.role is Role.MIG_MANAGER else "config"
        spec["volumes"] = [{"name": volume, "configMap": {"name": source.config_map.partition("/")[2]}}]
        folder = "/config" if source.fixed_key else "/available-configs"
        spec["containers"][0]["volumeMounts"] = [{"name": volume, "mountPath": folder}]
    template = filled(metadata=filled(labels=daemon.labels), spec=spec)
    return kube_object(kinds.DAEMON_SET, daemon.key, spec={"template": template})


def orders(cluster: Cluster) -> dict[str, str]:
    """Write the pause, the closed breakers and the capacity requests as the annotations of gpuscaler's Namespace."""
    found = {}
    for namespace in cluster.namespaces:
        if namespace.pause and namespace.pause.until:
            found[PAUSE] = format_pause(namespace.pause.until, namespace.pause.removals_only)
        if namespace.closed_breakers:
            found[CLOSED_BREAKERS] = format_closed_breakers(namespace.closed_breakers)
    for request in cluster.capacity_requests:
        shape = quantities({name: value for name, value in request.size.items() if name != PODS})
        stored = filled(made=request.made, until=request.end, pods=request.pods, requests=shape)
        stored |= filled(**{"from": request.start}, group=request.groups and request.groups[0])
        found[REQUEST_PREFIX + request.name] = json.dumps({"version": 1} | stored)
    return found


def our_namespace(annotations: Mapping[str, str | None]) -> list[Object]:
    return [kube_object(kinds.NAMESPACE, NAMESPACE, {"annotations": annotations})] if annotations else []


def other_objects(cluster: Cluster) -> list[Object]:
    """Write all but the pods, the nodes and gpuscaler's Namespace."""
    pod_group_kinds = {kind.api_group: kind for kind in kinds.POD_GROUPS}
    default_class = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    return [
        *(
            kube_object(kinds.NAMESPACE, namespace.name, metadata)
            for namespace in cluster.namespaces
            if namespace.name != NAMESPACE and (metadata := filled(labels=namespace.labels))
        ),
        *map(_daemon_set_object, cluster.daemon_sets),
        *(kube_object(kinds.CONFIG_MAP, c.key, data=c.data) for c in cluster.config_maps if not c.forbidden),
        *(
            kube_object(kinds.CLAIM, c.key, filled(uid=c.applied and c.key), spec=_claim_spec(c))
            for c in cluster.claims
        ),
        *(
            kube_object(kinds.VOLUME, v.name, spec=v.reach and {"nodeAffinity": {"required": node_selector(v.reach)}})
            for v in cluster.volumes
        ),
        *(
            kube_object(
                kinds.STORAGE_CLASS,
                storage.name,
                default_class if storage.default else {},
                provisioner="ebs.csi.aws.com" if storage.provisions else "kubernetes.io/no-provisioner",
                volumeBindingMode=storage.waits_for_pod and "WaitForFirstConsumer",
                allowedTopologies=[
                    {"matchLabelExpressions": [{"key": r.key, "values": r.values} for r in term.labels]}
                    for term in storage.reach or ()
                ],
            )
            for storage in cluster.storage_classes
        ),
        *(
            kube_object(kinds.PDB, f"{pdb.namespace}/{pdb.name}")
            | {"spec": _selector("selector", pdb.selector), "status": {"disruptionsAllowed": pdb.allowed}}
            for pdb in cluster.pdbs
        ),
        *(
            kube_object(
                pod_group_kinds.get(group.api_group, kinds.VOLCANO_POD_GROUP),
                group.key,
                spec={"minMember": group.minimum, "queue": group.queue},
                status={"phase": "Pending" if group.pending else "Inqueue"},
            )
            for group in cluster.pod_groups
        ),
        *(
            kube_object(
                kinds.VOLCANO_QUEUE,
                queue.name,
                spec=filled(capability=quantities(queue.capability), parent=queue.parent),
                status=filled(state="Closed" if queue.closed else "Open", allocated=quantities(queue.allocated)),
            )
            for queue in cluster.queues
        ),
    ]
