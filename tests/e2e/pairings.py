"""Seeded clusters, and pods to try on them.

Each trial is two pods that differ in one constraint alone, so the scheduler's own answers show where it decided.
"""

from copy import deepcopy
from functools import partial
from typing import NamedTuple

GPU, ZONE, HOST, RACK = "nvidia.com/gpu", "topology.kubernetes.io/zone", "kubernetes.io/hostname", "example.com/rack"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SCHEDULER = "differential"
NODES = [f"node-{index}" for index in range(9)]
ZONES, APPS, TEAMS = ["a", "b", "c"], ["asr", "llm", "tts"], {"red": "prod", "green": "prod", "blue": "test"}
LABELS = {"pool": ["x", "y", ""], "cards": ["1", "4", "16", "many"], RACK: ["r1", "r2", "r3", "r4"], ZONE: ZONES}
AMOUNTS = {
    "cpu": ["0", "250m", "1", "1500m", "2", "3"],
    "memory": ["512Mi", "1Gi", "2G", "3Gi", "6Gi"],
    "ephemeral-storage": ["1Gi", "5Gi", "1e10"],
    GPU: ["1", "2", "4"],
}
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
OVERHEADS = {"light": {"cpu": "1500m"}, "heavy": {"cpu": "3", "memory": "5Gi"}}
CORDON = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}
PLACES = 6
RESTARTS = ("Always", None)


class Trial(NamedTuple):
    constraint: str
    pod: dict
    control: dict | None
    """The pod without the constraint. None where no pod is without it, and nothing else can refuse this one."""


def _some(rng, values, most=2):
    return rng.sample(list(values), rng.randint(1, most))


def _object(version, kind, name, metadata=None, **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def _requirement(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def _container(rng, name):
    amounts = {each: rng.choice(AMOUNTS[each]) for each in _some(rng, AMOUNTS)}
    sides = ["limits"] if GPU in amounts else _some(rng, ["requests", "limits"])
    return {"name": name, "image": "work", "resources": dict.fromkeys(sides, amounts)}


def _pod(rng, name):
    """Nothing but a full node refuses it."""
    metadata = {"namespace": rng.choice(list(TEAMS)), "labels": {"app": rng.choice(APPS), "rev": rng.choice("12")}}
    spec = {
        "schedulerName": SCHEDULER,
        "containers": [{"name": "main", "image": "work"}],
        "tolerations": [CORDON, {"operator": "Exists"}],
    }
    return _object("v1", "Pod", name, metadata, spec=spec)


def resources(rng, pod):
    pod["spec"]["containers"] += [_container(rng, f"c{len(pod['spec']['containers'])}-{n}") for n in _some(rng, "ab")]


def init_container(rng, pod, **more):
    earlier = pod["spec"].setdefault("initContainers", [])
    earlier.insert(rng.randint(0, len(earlier)), _container(rng, f"init-{len(earlier)}") | more)


def large_init_container(rng, pod, **more):
    amounts = rng.choice([{"cpu": "4"}, {"cpu": "5"}, {"memory": "9Gi"}])
    init_container(rng, pod, resources={"requests": amounts}, **more)


def sidecar_first(rng, pod):
    """It is small enough to pass by itself, and so is the init container that then runs beside it."""
    sizes = [{"requests": {"cpu": rng.choice(["2", "3"])}} for _ in range(2)]
    pod["spec"]["initContainers"] = [
        {"name": "sidecar", "image": "work", "resources": sizes[0], "restartPolicy": "Always"},
        {"name": "init", "image": "work", "resources": sizes[1]},
    ]


def sidecar_last(_, pod):
    pod["spec"]["initContainers"].reverse()


def overhead(rng, pod):
    pod["spec"]["runtimeClassName"] = rng.choice(list(OVERHEADS))


def pod_level_resources(rng, pod):
    amounts = rng.choice([{"cpu": "3"}, {"cpu": "5"}, {"memory": "7Gi"}, {"cpu": "4", "memory": "12Gi"}])
    pod["spec"]["resources"] = dict.fromkeys(_some(rng, ["requests", "limits"]), amounts)
    pod["spec"]["containers"][0]["resources"] = {"requests": rng.choice([{}, {"cpu": "1"}, {"memory": "2Gi"}])}


def node_selector(rng, pod):
    pod["spec"]["nodeSelector"] = {key: rng.choice(LABELS[key]) for key in _some(rng, LABELS)}


def _node_term(rng, operator):
    if operator == "matchFields":
        return {"matchFields": [_requirement("metadata.name", rng.choice(["In", "NotIn"]), rng.choice(NODES))]}
    if operator in ("Gt", "Lt"):
        return {"matchExpressions": [_requirement("cards", operator, rng.choice(["1", "4", "9", "16"]))]}
    key = rng.choice(list(LABELS))
    return {"matchExpressions": [_requirement(key, operator, *(_some(rng, LABELS[key]) if "In" in operator else ()))]}


def node_affinity(rng, pod, operator):
    terms = [_node_term(rng, operator) for _ in _some(rng, "ab")] + [{}] * (rng.random() < 0.2)
    if rng.random() < 0.3:
        terms[0].setdefault("matchExpressions", []).extend(_node_term(rng, "NotIn")["matchExpressions"])
    pod["spec"].setdefault("affinity", {})["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}


def taints(rng, pod):
    pod["spec"]["tolerations"] = [CORDON]
    for key in rng.sample(["gpu", "team"], rng.randint(0, 2)):
        how = rng.choice([{"key": key, "operator": "Exists"}, {"key": key, "value": rng.choice(["yes", ""])}])
        pod["spec"]["tolerations"].append(how | {"effect": rng.choice(["", "", *EFFECTS])})


def cordons(rng, pod):
    others = [each for each in pod["spec"]["tolerations"] if each.get("key") in ("gpu", "team")]
    pod["spec"]["tolerations"] = [*others, CORDON | {"effect": rng.choice(["NoExecute", *EFFECTS])}]


def host_port(rng, pod):
    spec, number = pod["spec"], rng.choice([80, 80, 443])
    port = {"containerPort": number, "protocol": rng.choice(["TCP", "TCP", "UDP"])}
    if rng.random() < 0.2:
        spec["hostNetwork"] = True
    else:
        port |= {"hostPort": number, "hostIP": rng.choice(["", "0.0.0.0", *["10.0.0.1", "10.0.0.2", "10.0.0.3"] * 2])}
    holder = {"name": "listener", "image": "work", "ports": [port]}
    where, more = rng.choice([("containers", {})] * 3 + [("initContainers", {"restartPolicy": p}) for p in RESTARTS])
    spec.setdefault(where, []).append(holder | more)


def claim(rng, pod, kind):
    volumes = pod["spec"].setdefault("volumes", [])
    volumes.append({"name": kind, "persistentVolumeClaim": {"claimName": f"{kind}-{rng.randrange(3)}"}})


def _selector(rng):
    labelled = {"matchLabels": {"app": rng.choice(APPS)}}
    listed = {"matchExpressions": [_requirement("app", rng.choice(["In", "NotIn"]), *_some(rng, APPS))]}
    return rng.choice([labelled, labelled, labelled, listed, listed, {}])


def _pod_terms(pod, side):
    return pod["spec"].setdefault("affinity", {}).setdefault(side, {}).setdefault(REQUIRED, [])


def pod_term(rng, pod, side, **more):
    term = {"labelSelector": _selector(rng), "topologyKey": rng.choice([HOST, HOST, ZONE, RACK])}
    _pod_terms(pod, side).append(term | more)


affinity, anti_affinity = partial(pod_term, side="podAffinity"), partial(pod_term, side="podAntiAffinity")


def either_affinity(rng, pod):
    rng.choice([affinity, anti_affinity])(rng, pod)


def term_field(rng, pod, field):
    prod, test = ({"matchLabels": {"stage": stage}} for stage in ("prod", "test"))
    value = {"namespaces": _some(rng, TEAMS), "namespaceSelector": rng.choice([{}, prod, test])}.get(field, ["rev"])
    (_pod_terms(pod, "podAffinity") or _pod_terms(pod, "podAntiAffinity"))[-1][field] = value


def wants_its_like(rng, pod):
    affinity(rng, pod, labelSelector={"matchLabels": {"set": "new"}})


def label(_, pod, **labels):
    pod["metadata"]["labels"] |= labels


def spread(rng, pod, **more):
    earlier = pod["spec"].setdefault("topologySpreadConstraints", [])
    key = rng.choice([each for each in (ZONE, RACK, HOST) if all(each != old["topologyKey"] for old in earlier)])
    rule = {"topologyKey": key, "maxSkew": rng.choice([1, 1, 1, 2]), "whenUnsatisfiable": "DoNotSchedule"}
    earlier.append(rule | {"labelSelector": _selector(rng)} | more)


def wide_spread(rng, pod):
    """Counts every pod of its namespace, so that few domains are empty and the least of them matters."""
    spread(rng, pod, labelSelector={"matchExpressions": [_requirement("app", "Exists")]})
    pod["metadata"]["namespace"] = "red"


def spread_in_one_zone(rng, pod):
    pod["spec"].pop("topologySpreadConstraints", None)
    wide_spread(rng, pod)
    pod["spec"]["topologySpreadConstraints"][0]["topologyKey"] = rng.choice([ZONE, ZONE, RACK])
    pod["spec"]["nodeSelector"] = {ZONE: rng.choice(ZONES)}


def spread_field(rng, pod, field, values):
    pod["spec"]["topologySpreadConstraints"][-1][field] = rng.choice(values)


def count_only(_, pod, state):
    pod["spec"]["topologySpreadConstraints"][-1]["labelSelector"] = {"matchLabels": {"state": state}}


_LEAVING = {"labelSelector": {"matchLabels": {"state": "leaving"}}, "namespaceSelector": {}}
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "matchFields")
_TERM_FIELDS = ("namespaces", "namespaceSelector", "matchLabelKeys", "mismatchLabelKeys")
_sidecar, _narrowed = partial(init_container, restartPolicy="Always"), partial(node_affinity, operator="NotIn")

# The last step of each is the constraint. Those before it set the scene, in the control too.
CONSTRAINTS = {
    "resources": [resources],
    "init containers": [resources, large_init_container],
    "sidecars": [resources, partial(large_init_container, restartPolicy="Always")],
    "order of sidecars": [sidecar_first, sidecar_last],
    "overhead": [resources, overhead],
    "pod-level resources": [pod_level_resources],
    "overhead on pod-level resources": [pod_level_resources, overhead],
    "pod count": [],
    "node selector": [node_selector],
    **{f"node affinity {each}": [partial(node_affinity, operator=each)] for each in _OPERATORS},
    "taints": [taints],
    "cordons": [taints, cordons],
    "host ports": [host_port],
    "bound volume": [partial(claim, kind="bound")],
    "bound volume with a zone label": [partial(claim, kind="labelled")],
    "allowed topologies": [partial(claim, kind="unbound")],
    "pod affinity": [affinity],
    "second pod affinity": [affinity, affinity],
    "first pod of its set": [wants_its_like, partial(label, set="new")],
    "pod anti-affinity": [anti_affinity],
    "anti-affinity of running pods": [partial(label, noisy="yes")],
    **{f"pod term {each}": [either_affinity, partial(term_field, field=each)] for each in _TERM_FIELDS},
    "spread": [spread],
    "second spread": [spread, wide_spread],
    "spread minDomains": [wide_spread, partial(spread_field, field="minDomains", values=[3, 4, 5, 10])],
    "spread matchLabelKeys": [wide_spread, partial(spread_field, field="matchLabelKeys", values=[["rev"]])],
    "spread nodeAffinityPolicy": [
        spread_in_one_zone,
        partial(spread_field, field="nodeAffinityPolicy", values=["Ignore"]),
    ],
    "spread nodeTaintsPolicy": [taints, wide_spread, partial(spread_field, field="nodeTaintsPolicy", values=["Honor"])],
    "terminating pods in anti-affinity": [partial(anti_affinity, **_LEAVING)],
    "terminating pods in affinity": [partial(affinity, **_LEAVING)],
    "terminating pods in spread": [wide_spread, partial(count_only, state="leaving")],
}
_BYSTANDERS = [_narrowed, taints, overhead, spread, partial(label, noisy="yes"), partial(claim, kind="shared")]


def trials(rng, each):
    """`each` for every constraint. Some carry a constraint of another kind too."""
    for index, (constraint, steps) in enumerate(list(CONSTRAINTS.items()) * each):
        pod, control = _pod(rng, f"with-{index}"), None
        if steps and rng.random() < 0.3:
            rng.choice(_BYSTANDERS)(rng, pod)
        for step in steps:
            control = deepcopy(pod)
            control["metadata"]["name"] = f"without-{index}"
            step(rng, pod)
        yield Trial(constraint, pod, control)


def _node(rng, name):
    labels = {key: rng.choice(values) for key, values in LABELS.items() if rng.random() < 0.85} | {HOST: name}
    keys = rng.sample(["gpu", "team"], rng.choice([0, 0, 1, 2]))
    spec = {
        "taints": [{"key": key, "value": rng.choice(["yes", ""]), "effect": rng.choice(EFFECTS)} for key in keys],
        "unschedulable": rng.random() < 0.2,
    }
    room = {"cpu": rng.choice(["4", "6", "8"]), "memory": rng.choice(["8Gi", "12Gi", "16Gi"]), "pods": str(PLACES)}
    room |= {"ephemeral-storage": "20Gi"} | rng.choice([{}, {GPU: "4"}, {GPU: "8"}])
    return _object("v1", "Node", name, {"labels": labels}, spec=spec, status={"allocatable": room, "capacity": room})


def _resident(rng, name, node):
    pod = _pod(rng, name)
    pod["spec"]["nodeName"] = node
    pod["metadata"]["namespace"] = rng.choice(["red", pod["metadata"]["namespace"]])
    label(rng, pod, state=rng.choice(["staying"] * 7 + ["leaving"] * 2 + ["finished"]))
    for step, chance in ((resources, 0.25), (_sidecar, 0.1), (overhead, 0.1), (host_port, 0.5)):
        if rng.random() < chance:
            step(rng, pod)
    if rng.random() < 0.15:
        anti_affinity(rng, pod, labelSelector={"matchLabels": {"noisy": "yes"}})
        term_field(rng, pod, rng.choice(_TERM_FIELDS))
    if rng.random() < 0.1:
        affinity(rng, pod)  # Binds nobody else.
    return pod


def _storage(rng, kind, name):
    size, zones = {"storage": "1Gi"}, _some(rng, ZONES)
    spec, metadata = {"accessModes": ["ReadWriteMany"], "storageClassName": name}, {}
    if kind == "unbound":
        terms = [{ZONE: zones}, {ZONE: _some(rng, ZONES), RACK: _some(rng, LABELS[RACK])}][: rng.randint(1, 2)]
        allowed = [{"matchLabelExpressions": [{"key": k, "values": v} for k, v in each.items()]} for each in terms]
        fields = {"provisioner": "example.com/disk", "volumeBindingMode": "WaitForFirstConsumer"}
        yield _object("storage.k8s.io/v1", "StorageClass", name, allowedTopologies=allowed, **fields)
    else:
        volume, labels = spec | {"capacity": size, "csi": {"driver": "example.com", "volumeHandle": name}}, {}
        if kind == "labelled":
            labels = {rng.choice([ZONE, OLD_ZONE]): "__".join(zones)}
        if kind == "bound" or (kind == "labelled" and rng.random() < 0.3):
            terms = [{"matchExpressions": [_requirement(ZONE, "In", zone)]} for zone in _some(rng, ZONES)]
            volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        yield _object("v1", "PersistentVolume", name, {"labels": labels}, spec=volume)
        spec, metadata = spec | {"volumeName": name}, {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    for team in TEAMS:
        wanted = spec | {"resources": {"requests": size}}
        yield _object("v1", "PersistentVolumeClaim", name, metadata | {"namespace": team}, spec=wanted)


def surroundings(rng):
    """All but the pods on trial. A running pod's label `state` says what is to become of it."""
    for team, stage in TEAMS.items():
        yield _object("v1", "Namespace", team, {"labels": {"stage": stage}})
    for name, fixed in OVERHEADS.items():
        yield _object("node.k8s.io/v1", "RuntimeClass", name, handler=name, overhead={"podFixed": fixed})
    for kind in ("bound", "labelled", "unbound", "shared"):
        for index in range(3):
            yield from _storage(rng, kind, f"{kind}-{index}")
    for node in NODES:
        yield _node(rng, node)
        for index in range(rng.choice([0, 1, 2, 3, 3, 4, PLACES - 1, PLACES - 1, PLACES, PLACES])):
            yield _resident(rng, f"on-{node}-{index}", node)
