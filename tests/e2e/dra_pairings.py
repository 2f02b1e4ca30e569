"""Seeded pairings of a node's ResourceSlices with the claims of one or two pods that are pinned to it.

Three cases are left out, since 1.34 has faults in them that later schedulers mend, and gpuscaler follows those:

- `All` in any alternative but the first, whose second device it takes from the first alternative;
- an extended resource that the node advertises as zero, which it does not serve from the slices;
- one that the node does advertise, for a pod that also has a claim, which it serves from the slices as well.
"""

from dataclasses import dataclass, field

from rig.cluster import gpu_pod
from rig.kubelet import GPU, ready_node
from tests import dra
from tests.dra import ATTRIBUTE, DRIVER, at_least

SCHEDULER = "claims"
NIC, ROOT = "dra.net", "resource.kubernetes.io/pcieRoot"
NAMESPACE = {
    "apiVersion": "v1",
    "kind": "Namespace",
    "metadata": {"name": "ml", "labels": {"resource.kubernetes.io/admin-access": "true"}},
}
IS_GPU = f"device.driver == '{DRIVER}'"
CLASSES = [
    dra.device_class(extendedResourceName=GPU),
    dra.device_class("large", IS_GPU, at_least("20Gi")),
    dra.device_class("profiled", IS_GPU, f"{ATTRIBUTE}.profile == '1g.5gb'"),
    dra.device_class(NIC, f"device.driver == '{NIC}'"),
    dra.device_class("any", "true"),
]
SELECTORS = (
    at_least("15Gi"),
    at_least("20Gi"),
    at_least("100Gi"),
    f"{ATTRIBUTE}.productName.lowerAscii().matches('t4|l4')",
    f"{ATTRIBUTE}.index < 3",
    f"{ATTRIBUTE}.driverVersion.isGreaterThan(semver('575.0.0'))",
    f"has({ATTRIBUTE}.profile)",
    f"{ATTRIBUTE}.?profile.orValue('none') == 'none'",
    f"{ATTRIBUTE}.profile == '1g.5gb' || {ATTRIBUTE}.type == 'gpu'",
)
FAILING = (f"{ATTRIBUTE}.profile == '1g.5gb'", f"6 / ({ATTRIBUTE}.index - 1) != 0", at_least("16GB"))
"""Each fails on some devices, or on all."""
MODELS = (("Tesla T4", "15Gi"), ("NVIDIA L4", "23034Mi"), ("NVIDIA L40S", "46068Mi"))
KINDS = (
    "count",
    "all",
    "first available",
    "class selector",
    "request selector",
    "failing class selector",
    "failing request selector",
    "match",
    "match of some requests",
    "match across drivers",
    "backtracking",
    "any driver",
    "several claims",
    "taken",
    "admin access",
    "held for admin access",
    "shared",
    "shared and allocated",
    "older generation",
    "incomplete pool",
    "missing class",
    "limit of a claim",
    "extended resource",
)


@dataclass
class Pairing:
    name: str
    kinds: set
    objects: list = field(default_factory=list)
    pods: list = field(default_factory=list)
    """The second is submitted once the first has its answer."""

    @property
    def is_ordered(self):
        """Tell whether the devices chosen are always the same. The scheduler tries pools in a random order."""
        return "any driver" not in self.kinds


def pairings(rng, each):
    """Yield `each` pairings of every kind, mixed with up to three other kinds."""
    mixable = [kind for kind in KINDS if kind not in ("any driver", "missing class", "limit of a claim")]
    for number, kind in enumerate(KINDS * each):
        kinds = {kind, *rng.sample(mixable, number // len(KINDS) % 4)}
        if kind == "any driver":
            kinds = {kind, "count", "several claims"} | kinds & {"taken", "match", "older generation"}
        elif kind == "limit of a claim":
            kinds = {kind}
        yield _Generator(rng, Pairing(f"node-{number}", kinds)).generate()


class _Generator:
    def __init__(self, rng, pairing):
        self.rng, self.pairing, self.node, self.kinds = rng, pairing, pairing.name, pairing.kinds
        least = 3 if "backtracking" in self.kinds else 1
        sizes = (32, 33) if "limit of a claim" in self.kinds else (least, least + 1, 3, 4, 4, 5, 5)
        self.gpus = [self.gpu(index) for index in range(rng.choice(sizes))]

    def generate(self):
        rng, kinds, objects = self.rng, self.kinds, self.pairing.objects
        advertised = {GPU: rng.choice("12")} if kinds == {"extended resource"} and rng.random() < 0.5 else {}
        objects += [ready_node(self.node, {"cpu": "8", "memory": "32Gi", "pods": "9"} | advertised), *self.slices()]
        if "taken" in kinds:
            self.allocated("taken", self.node)
        if "held for admin access" in kinds:
            self.allocated("monitor", self.node, adminAccess=True)
        shared = [self.claim("shared")] if "shared" in kinds else []
        if "shared and allocated" in kinds:
            shared.append(self.allocated("in-use", rng.choice((self.node, self.node, "elsewhere"))))
        has_second = shared or (self.pairing.is_ordered and rng.random() < 0.3)
        for name in ("first", "second")[: 1 + bool(has_second)]:
            least = 0 if shared or "extended resource" in kinds else 1
            count = 2 if "several claims" in kinds else least or int(not advertised and rng.random() < 0.4)
            claims = shared + [self.claim(f"{name}-{index}") for index in range(count)]
            self.pairing.pods.append(self.pod(name, rng.sample(claims, len(claims))))
        return self.pairing

    def gpu(self, index):
        rng = self.rng
        product, memory = rng.choice(MODELS)
        attributes = {"productName": product, "index": index, "numa": rng.choice((0, 0, 0, 1, True, False, "0"))}
        attributes |= {"profile": rng.choice(("1g.5gb", "2g.10gb"))} if rng.random() < 0.5 else {}
        if "backtracking" in self.kinds:
            attributes[ROOT] = "pci1" if index else "alone"
        elif rng.random() < 0.9:
            attributes[ROOT] = rng.choice(("pci0", "pci1"))
        return dra.device(f"gpu-{index}", memory, {"driverVersion": rng.choice(("570.1.0", "580.95.5"))}, **attributes)

    def slices(self):
        rng, kinds = self.rng, self.kinds
        yield dra.resource_slice(self.node, self.gpus, generation=2, slices=1 + ("incomplete pool" in kinds))
        if "older generation" in kinds:
            yield dra.resource_slice(self.node, 6, generation=1)
        if kinds & {"match across drivers", "any driver"}:
            roots = rng.choices(("pci0", "pci1", "pci2"), k=rng.randint(1, 2))
            nics = [{"name": f"nic-{n}", "attributes": {ROOT: {"string": root}}} for n, root in enumerate(roots)]
            yield dra.resource_slice(self.node, nics, NIC)

    def request(self, is_later_alternative=False):
        rng, kinds = self.rng, self.kinds

        def has(kind):
            return kind in kinds and rng.random() < 0.7

        if "limit of a claim" in kinds:
            return dra.request(count=rng.choice((32, 33) if is_later_alternative else (None, None, 32, 33)))
        classes = {"class selector": "large", "failing class selector": "profiled", "any driver": "any"}
        of = rng.choice([name for kind, name in classes.items() if has(kind)] or [DRIVER])
        selectors = rng.sample(SELECTORS, rng.randint(1, 2)) if has("request selector") else []
        selectors += [rng.choice(FAILING)] if has("failing request selector") else []
        count = None if has("all") and not is_later_alternative else rng.randint(2, 3) if has("count") else 1
        admin = {"adminAccess": True} if has("admin access") and not is_later_alternative else {}
        return dra.request(*selectors, count=count, of=of, **admin)

    def claim(self, suffix):
        rng, kinds = self.rng, self.kinds
        matches = kinds & {"match", "match of some requests", "backtracking"}
        requests = [self.request() for _ in range(2 if matches else rng.choice((1, 1, 1, 2)))]
        if "first available" in kinds or ("limit of a claim" in kinds and rng.random() < 0.4):
            first = dra.request(rng.choice(SELECTORS), count=rng.choice((None, 1, 2, 3, 4)))
            if "limit of a claim" in kinds:
                first = self.request()
            requests[rng.randrange(len(requests))] = [first, *(self.request(True) for _ in range(rng.randint(1, 2)))]
        if "limit of a claim" in kinds:
            # The scheduler would try every order of 32 devices before it gave up on a second request.
            requests = [next((each for each in requests if isinstance(each, list)), requests[0])]
        if "missing class" in kinds:
            requests.append(rng.choice((dra.request(of="absent"), [dra.request(), dra.request(of="absent")])))
        if "match across drivers" in kinds:
            requests.insert(rng.randint(0, len(requests)), dra.request(of=NIC))
        attributes = (ROOT, *(f"{DRIVER}/{name}" for name in ("numa", "productName", "driverVersion", "profile")))
        match = [ROOT] if kinds & {"backtracking", "match across drivers"} else []
        spec = dra.claim_spec(*requests, match=match + [rng.choice(attributes)] * ("match" in kinds))
        if "match of some requests" in kinds:
            names = [
                rng.choice((f"r{n}", f"r{n}/a0", f"r{n}/a1")) if isinstance(each, list) else f"r{n}"
                for n, each in enumerate(requests)
            ]
            some = rng.sample(names, rng.randint(1, 2))
            spec["devices"]["constraints"].append({"matchAttribute": rng.choice(attributes), "requests": some})
        return self.add(dra.claim(f"{self.node}-{suffix}", spec))

    def allocated(self, suffix, node, **access):
        held = [gpu["name"] for gpu in self.rng.sample(self.gpus, self.rng.randint(1, min(2, len(self.gpus))))]
        claim = dra.claim(f"{self.node}-{suffix}", dra.claim_spec(dra.request(count=len(held), **access)), node, held)
        for result in claim["status"]["allocation"]["devices"]["results"]:
            result |= access
        return self.add(claim)

    def add(self, claim):
        self.pairing.objects.append(claim)
        return claim["metadata"]["name"]

    def pod(self, suffix, claims):
        pinned = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [self.node]}]}
        pod = gpu_pod(
            f"{self.node}-{suffix}",
            self.rng.randint(1, 2),
            schedulerName=SCHEDULER,
            affinity={
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pinned]}}
            },
            resourceClaims=[{"name": f"c{n}", "resourceClaimName": name} for n, name in enumerate(claims)],
        )
        pod["metadata"]["namespace"] = "ml"
        if "extended resource" not in self.kinds:
            del pod["spec"]["containers"][0]["resources"]["limits"]
        return pod
