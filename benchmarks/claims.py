"""How long a decision takes for pods that claim their GPUs through DRA, beside the same pods with plain requests.

    python -m benchmarks.claims

Each time covers parsing the objects, importing the CEL library and deciding, in a new process, and is the least CPU
seconds of three runs. It exits with 1 if the two buy different fleets, or the claims take too long.
"""

import random
import sys
from itertools import product

from benchmarks.growth import decided, in_a_new_process
from benchmarks.scale import RUNS, TYPES, Object, dump, pod
from gpuscaler.model.state import State

PODS, TARGET = 1000, 3
DRIVER, API = "gpu.nvidia.com", "resource.k8s.io/v1"
ATTRIBUTES = f"device.attributes['{DRIVER}']"
SELECTORS = {
    f"{ATTRIBUTES}.brand == 'Nvidia'": "",
    f"{ATTRIBUTES}.architecture in ['Turing', 'Ada Lovelace']": "",
    f"{ATTRIBUTES}.productName.lowerAscii().matches('t4')": "g4dn.",
    f"{ATTRIBUTES}.cudaComputeCapability.major() >= 8": "g6.",
    f"device.capacity['{DRIVER}'].memory.compareTo(quantity('20Gi')) >= 0": "g6.",
}
"""With the family that each selects, which a plain pod asks for by node affinity."""
SHAPES = list(product(SELECTORS, (1, 2, 3, 4)))


def plain(item: Object, selector: str, gpus: int) -> list[Object]:
    item["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] = str(gpus)
    if family := SELECTORS[selector]:
        types = [name for name in TYPES if name.startswith(family)]
        term = {"matchExpressions": [{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": types}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        item["spec"]["affinity"] = {"nodeAffinity": required}
    return [item]


def claiming(item: Object, selector: str, gpus: int) -> list[Object]:
    name = f"{item['metadata']['name']}-gpu"
    item["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    item["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": name}]
    exactly = {
        "deviceClassName": DRIVER,
        "selectors": [{"cel": {"expression": selector}}],
        "allocationMode": "ExactCount",
        "count": gpus,
    }
    metadata = {"name": name, "namespace": "ml", "uid": f"uid-{name}"}
    spec = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
    return [item, {"apiVersion": API, "kind": "ResourceClaim", "metadata": metadata, "spec": spec, "status": {}}]


def driver() -> list[Object]:
    """Build the DaemonSet and the DeviceClass of NVIDIA's DRA driver."""
    template = {
        "metadata": {"labels": {"dra-driver-nvidia-gpu-component": "kubelet-plugin"}},
        "spec": {
            "containers": [{"name": "gpus", "image": "dra-driver-nvidia-gpu:v0.4.0"}],
            "tolerations": [{"operator": "Exists"}],
        },
    }
    metadata = {"name": "dra-driver-nvidia-gpu-kubelet-plugin", "namespace": "nvidia", "uid": "uid-driver"}
    selectors = [{"cel": {"expression": f"device.driver == '{DRIVER}' && {ATTRIBUTES}.type == 'gpu'"}}]
    return [
        {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": {"template": template}},
        {"apiVersion": API, "kind": "DeviceClass", "metadata": {"name": DRIVER}, "spec": {"selectors": selectors}},
    ]


def cluster(with_claims: bool) -> list[Object]:
    chance, documents = random.Random(0), dump(0)
    sizes = [(chance.randint(1, 14), chance.randint(1, 56)) for _ in SHAPES]
    items = documents[0]["items"] = driver() if with_claims else []
    for index in range(PODS):
        shape = index % len(SHAPES)
        requests = {"cpu": str(sizes[shape][0]), "memory": f"{sizes[shape][1]}Gi"}
        item = pod(f"job{shape}-{index}", f"job{shape}", "Job", requests)
        items += (claiming if with_claims else plain)(item, *SHAPES[shape])
    return documents


def main() -> None:
    clusters = cluster(with_claims=False), cluster(with_claims=True)
    fleets = [decided(documents, State()).launches for documents in clusters]
    if not fleets[0] or fleets[0] != fleets[1]:
        sys.exit(f"plain requests buy {fleets[0]}, and claims {fleets[1]}")
    requests, claims = (min(in_a_new_process((documents, State())) for _ in range(RUNS)) for documents in clusters)
    print(f"{PODS:,} pods of {len(SHAPES)} shapes, {sum(fleets[0].values())} nodes either way")
    print(
        f"plain requests {requests:.2f} s, claims {claims:.2f} s ({claims / requests:.1f} times; the "
        f"target is {TARGET})"
    )
    sys.exit(claims > TARGET * requests)


if __name__ == "__main__":
    main()
