"""Builders of DRA's objects."""

from tests.builders import World, group, minutes, pod

DRIVER = "gpu.nvidia.com"
ATTRIBUTE, MEMORY = f"device.attributes['{DRIVER}']", f"device.capacity['{DRIVER}'].memory"
T4 = {"type": "gpu", "productName": "Tesla T4", "architecture": "Turing", "brand": "Nvidia"}


def at_least(memory):
    return f"{MEMORY}.compareTo(quantity('{memory}')) >= 0"


def _object(kind, name, spec, namespace=None, **more):
    metadata = {"name": name, "uid": f"uid-{name}"} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec} | more


def _selectors(expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def device_class(name=DRIVER, *selectors, **spec):
    selectors = selectors or [f"device.driver == '{DRIVER}' && {ATTRIBUTE}.type == 'gpu'"]
    return _object("DeviceClass", name, {"selectors": _selectors(selectors)} | spec)


def device(name, memory="15Gi", versions=None, **attributes):
    kinds = {bool: "bool", int: "int", str: "string"}
    typed = {key: {kinds[type(value)]: value} for key, value in (T4 | attributes).items()}
    typed |= {key: {"version": value} for key, value in (versions or {"driverVersion": "580.95.5"}).items()}
    return {"name": name, "attributes": typed, "capacity": {"memory": {"value": memory}}}


def resource_slice(node, devices, driver=DRIVER, generation=1, slices=1, name=None):
    """`devices` is a list, or a number of T4s."""
    if isinstance(devices, int):
        devices = [device(f"gpu-{index}", uuid=f"GPU-{node}-{index}") for index in range(devices)]
    pool = {"name": node, "generation": generation, "resourceSliceCount": slices}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    return _object("ResourceSlice", name or f"{node}-{driver}-{generation}", spec)


def request(*selectors, count=1, of=DRIVER, **more):
    """What goes under `exactly`, or with a name, in `firstAvailable`. A count of None asks for all."""
    mode = {"allocationMode": "All"} if count is None else {"allocationMode": "ExactCount", "count": count}
    return {"deviceClassName": of, "selectors": _selectors(selectors)} | mode | more


def claim_spec(*requests, match=()):
    """A request that is a list is `firstAvailable`. The requests are named r0, r1 and so on."""
    named = [
        {"name": f"r{index}"}
        | (
            {"firstAvailable": [one | {"name": f"a{n}"} for n, one in enumerate(each)]}
            if isinstance(each, list)
            else {"exactly": each}
        )
        for index, each in enumerate(requests or [request()])
    ]
    return {"devices": {"requests": named, "constraints": [{"matchAttribute": name} for name in match]}}


def claim(name, spec=None, on=None, holds=(), consumers=1):
    """With `on`, it is allocated the devices `holds` of that node."""
    status = {}
    if on:
        results = [{"request": "r0", "driver": DRIVER, "pool": on, "device": each} for each in holds]
        terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}]
        status = {
            "allocation": {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": terms}},
            "reservedFor": [{"resource": "pods", "name": f"p{n}", "uid": f"p{n}"} for n in range(consumers)],
        }
    return _object("ResourceClaim", name, spec or claim_spec(), "ml", status=status)


def claim_template(name, spec=None):
    return _object("ResourceClaimTemplate", name, {"spec": spec or claim_spec()}, "ml")


def claiming(name, *requests, match=(), holds=(), **more):
    """A pod, and the claim that was made for it from a template."""
    status = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": f"{name}-gpu"}]} | more.pop("status", {})
    claims = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    made = claim(f"{name}-gpu", claim_spec(*requests, match=match), more.get("on"), holds)
    return [pod(name, 0, resourceClaims=claims, status=status, **more), made]


def sharing(name, claim_name, **more):
    return pod(name, 0, resourceClaims=[{"name": "gpu", "resourceClaimName": claim_name}], **more)


def nvidia_driver():
    """The DaemonSet of NVIDIA's chart, with GPUs switched on."""
    labels = {"dra-driver-nvidia-gpu-component": "kubelet-plugin"}
    containers = [{"name": name, "image": "dra-driver-nvidia-gpu:v0.4.0"} for name in ("compute-domains", "gpus")]
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": containers, "tolerations": [{"operator": "Exists"}]},
    }
    metadata = {"name": "dra-driver-nvidia-gpu-kubelet-plugin", "namespace": "nvidia", "uid": "uid-dra"}
    return {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": {"template": template}}


class DraWorld(World):
    """A cluster in which NVIDIA's DRA driver, and no device plugin, serves the GPUs."""

    def __init__(self, *groups, gpu_class=None, **settings):
        super().__init__(*(groups or [group("t4")]), **settings)
        self.submit(nvidia_driver(), gpu_class or device_class())

    def publish(self, name, devices=1, age=None):
        """A node of the group, and its slice. With no devices it has none."""
        node = self.join(name, age or minutes(60), gpus=0)
        for resources in self.objects[-1]["status"]["allocatable"], self.objects[-1]["status"]["capacity"]:
            del resources["nvidia.com/gpu"]
        self.submit([resource_slice(node, devices)] if devices else [])
        return node
