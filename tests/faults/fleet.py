"""The groups and the settings of one seed. Each seed has only some kinds of group, which keeps it quick."""

import random
from dataclasses import dataclass, field

from gpuscaler.sim.kubelets import Machine
from tests.addons import daemon_set
from tests.builders import GPU, NOW, TAG, World, group, minutes, node_affinity, reservation, targeting
from tests.dra import DRIVER, claim_template, device, device_class, nvidia_driver

VGPU = "example.com/vgpu"
PLUGIN = "gpu-operator/nvidia-device-plugin-daemonset"
CLAIMED, TEMPLATE = "claimed", "one-claimed-gpu"
"""The group whose GPUs only a DRA driver hands out, and the ResourceClaimTemplate of its pods."""
DRA_PLUGIN = nvidia_driver()["metadata"]["name"]
ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")
RESERVED = 2
HEADROOM = {"pods": 1, "requests": {GPU: 1}, "hours": "13:02-13:14", "timeZone": "Europe/Berlin"}
INSTALLS = ("plain", "vgpu", "dra", "env", "unmatched", "short_gang", "launcher")
"""What may already run in the group `old` when gpuscaler is installed."""
VERSIONS = ("good", "slow", "no_gpu", "crashing")
LEVELS = ("replicas", "all")
CANARY_TIME = minutes(3)
CLOSED_WINDOW = (NOW + minutes(8), NOW + minutes(16))
OLD_AGE = minutes(50 * 60)


@dataclass
class GroupView:
    """A group in `scale` mode, as it really is."""

    name: str
    price: float = 0.526
    kind: str = "g4dn.xlarge"
    gpus: int = 1
    minimum: int = 0
    maximum: int = 3
    running: int = 0
    zones: tuple = ZONES[:1]
    spot: bool = False
    shared: bool = False
    dedicated: bool = False
    """Only pods that select it, and tolerate its taint, run there."""
    saved: dict = field(default_factory=dict)
    machine: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)

    @property
    def has_its_own_story(self):
        """Whether `workloads.py` decides what goes wrong in it."""
        return self.name in ("old", "odd")

    def as_group(self):
        tags = {f"{TAG}label/pool": self.name} | ({"gpuscaler:hourly-price": str(self.price)} if self.price else {})
        tags |= {f"{TAG}resources/{GPU}": str(self.gpus)} if self.shared else {}
        tags |= {f"{TAG}taint/dedicated": f"{self.name}:NoSchedule"} if self.dedicated else {}
        market = {"template": {"InstanceMarketOptions": {"MarketType": "spot"}}} if self.spot else {}
        sizes = {"minimum": self.minimum, "maximum": self.maximum}
        return group(self.name, self.kind, zones=self.zones, tags=tags, **sizes, **market, **self.saved)


class Upgrade:
    """How a seed's old nodes come to be outdated, and the settings that replace them."""

    def __init__(self, chance, wanted, pools):
        self.pools = [name for name in ("a", "b", "big") if name in pools]
        self.replaces = bool(wanted) or chance.random() < 0.9
        self.drains_first = "drain_first" in wanted if wanted else chance.random() < 0.3
        self.has_max_age = not wanted and chance.random() < 0.25
        versions = [each for each in VERSIONS if each in wanted] or [*VERSIONS, *[None] * 4 * self.has_max_age]
        self.version = chance.choice(versions)
        self.budgets = _some_budgets(chance, "a")
        for name in self.pools:
            pool = pools[name]
            pool.running += chance.randint(2, 3) if name == "a" else 1
            pool.maximum = chance.choice([pool.running, pool.maximum + 1, pool.maximum + 2])
            pool.settings |= {"replaceOutdated": self.replaces, "drainFirst": self.drains_first}
            pool.settings |= {"maxNodeAge": "48h"} if self.has_max_age else {}


class Consolidation:
    """A seed's group of large nodes that are mostly empty, and the settings that let their pods move."""

    def __init__(self, chance, wanted, pools):
        self.level = chance.choice([each for each in LEVELS if each in wanted] or LEVELS)
        self.budgets = _some_budgets(chance, "wide")
        running = chance.randint(2, 4)
        sizes = {"running": running, "minimum": chance.choice([0, 0, 0, 1]), "maximum": running}
        # Other work soon fills a node that is open to it, and it is then seldom worth emptying.
        pools["wide"] = GroupView("wide", 3.912, "g4dn.12xlarge", 4, dedicated=chance.random() < 0.8, **sizes)
        if wanted or chance.random() < 0.75:  # In any other group, a pending pod may take a move's new node.
            pools["narrow"] = GroupView("narrow", 0.3, maximum=chance.randint(2, 8), dedicated=True)
        self.pools = chance.choice([["wide"], list(pools)])
        for name in self.pools:
            pools[name].settings |= {"consolidate": self.level}


def _some_budgets(chance, group):
    budgets = chance.choice([[], [{"nodes": 1}], [{"nodes": 2}], [{"nodes": "50%"}], [{"nodes": 3}]])
    if budgets and chance.random() < 0.3:
        budgets.append({"nodes": 1, "groups": group})
    if chance.random() < 0.3:
        budgets.append({"nodes": 0, "hours": "12:08-12:16"})
    return budgets


class Fleet:
    def __init__(self, seed, chance, wanted=()):
        """Draw a fleet. It has each feature that `wanted` names, and then no other."""

        def has(feature, odds):
            return feature in wanted if wanted else chance.random() < odds

        def stopping():
            return {"scaleDown": "stop"} if has("stop", 0.75) else {}

        self.gangs = has("gangs", 0.35)
        self.limit = chance.choice([2.5, 6]) if has("limit", 0.25) else None
        self.most_removals = chance.choice([1, 2, 10])
        self.rebalances = has("rebalancing", 0.7)
        self.install = next((each for each in chance.sample(INSTALLS, len(INSTALLS)) if has(each, 0.08)), None)
        self.misled = has("misled", 0.12)
        self.lingers = has("lingering", 0.3 if self.install or self.misled else 0.05)
        self.uninstalls = has("uninstall", 0.1)
        self._daemons = {PLUGIN: "well"} if has("plugin_pods", 0.5) else {}
        self.starts = self.ends = None
        minimum, zones = chance.choice([0, 0, 1]), ZONES[: chance.randint(2, 3)]
        pools = [
            GroupView("a", maximum=5, minimum=minimum, running=minimum, zones=zones, spot=has("spot", 0.5)),
            GroupView("b", chance.choice([0.4, 0.6, 0.6]), zones=ZONES[1:2], settings=stopping()),
        ]
        pools[0].saved = {"NewInstancesProtectedFromScaleIn": has("born_protected", 0.15)}
        self.has_stopped = bool(pools[1].settings) and chance.random() < 0.6
        pools[1].running = int(self.has_stopped)
        if has("multi_gpu", 0.4):
            pools.append(
                GroupView("big", chance.choice([1.5, 3.912]), "g4dn.12xlarge", 4, maximum=2, settings=stopping())
            )
        if has("shared", 0.25):
            pools.append(GroupView("sliced", 0.9, gpus=4, maximum=2, shared=True))
        if self.gangs:
            dates = [(-minutes(600), None), (minutes(6), minutes(900)), (-minutes(600), minutes(62))]
            self.starts, self.ends = chance.choice(dates)
            pools.append(GroupView("l4", 0.8048, "g6.xlarge", maximum=4, settings={"headroom": HEADROOM}))
            pools.append(GroupView("held", 0, "g5.xlarge", maximum=4, saved={"template": targeting("cr-1")}))
        if self.install:
            odd = {"vgpu": {"devices": {VGPU: 2}}, "dra": {"devices": {}}, "unmatched": {"unmatched": True}}
            sizes = {"running": 2, "maximum": chance.randint(2, 3)}
            pools.append(GroupView("old", zones=ZONES[:2], dedicated=True, machine=odd.get(self.install, {}), **sizes))
        if self.misled:
            pools.append(GroupView("odd", 0.1, maximum=12, dedicated=True))
        for each in pools:
            # Reading its own tags back is a fifth of a reconcile, so only some groups get them.
            each.settings |= {"writeTags": has("tags", 0.2)}
        self.pools = {each.name: each for each in pools}
        self._others = dict([chance.choice([("watched", "observe"), ("theirs", None)])] * has("others", 0.4))
        # An upgrade and consolidation are drawn apart, so that the seeds without them do not depend on them.
        own = random.Random(f"upgrade {seed}")
        upgrades = not set(VERSIONS).isdisjoint(wanted) if wanted else own.random() < 0.3
        self.upgrade = Upgrade(own, wanted, self.pools) if upgrades else None
        own = random.Random(f"consolidation {seed}")
        consolidates = not set(LEVELS).isdisjoint(wanted) if wanted else own.random() < 0.3
        self.consolidation = Consolidation(own, wanted, self.pools) if consolidates else None
        own = random.Random(f"claims {seed}")
        if "claims" in wanted if wanted else own.random() < 0.2:
            kind, gpus = own.choice([("g4dn.xlarge", 1), ("g4dn.12xlarge", 4)])
            self.pools[CLAIMED] = GroupView(CLAIMED, 0.5, kind, gpus, dedicated=True)
        self.budgets = getattr(self.upgrade or self.consolidation, "budgets", [])
        if self.consolidation and self.limit:
            self.limit += self.pools["wide"].price * self.pools["wide"].running

    def old_pools(self):
        """Return the groups whose first instances are OLD_AGE old. All others are an hour old."""
        return [*(self.upgrade.pools if self.upgrade else ()), *["wide"] * bool(self.consolidation)]

    def machine(self, name, **changes):
        pool = self.pools[name]
        taints = [{"key": "dedicated", "value": name, "effect": "NoSchedule"}] * pool.dedicated
        usual = {"devices": {GPU: pool.gpus}, "labels": {"pool": name}, "taints": taints, "daemons": self._daemons}
        if name == CLAIMED:
            slices = {DRIVER: [device(f"gpu-{index}") for index in range(pool.gpus)]}
            usual |= {"devices": {}, "slices": slices, "daemons": {f"nvidia/{DRA_PLUGIN}": "well"}}
        return Machine(**usual | pool.machine | changes)

    def machines(self):
        """Return them by group. The node of the group that is not ours has no GPU, so it looks idle and broken."""
        return {name: self.machine(name) for name in self.pools} | dict.fromkeys(self._others, Machine(devices={}))

    def world(self):
        world = World(
            *(each.as_group() for each in self.pools.values()),
            *(group(name, mode=mode, tags={"gpuscaler:hourly-price": "0"}) for name, mode in self._others.items()),
            idleTimeout="1m",
            startupTimeout="4m",
            unhealthyTimeout="2m",
            gangTimeout="2m",
            maxHourlyCost=self.limit,
            maxConcurrentRemovals=self.most_removals,
            groups={each.name: each.settings for each in self.pools.values()},
            **{"canaryTime": "3m"} if self.upgrade else {},
            **{"disruptionBudgets": self.budgets} if self.budgets else {},
        )
        for each in [*self._others, *(pool.name for pool in self.pools.values() for _ in range(pool.running))]:
            world.launch(each)
        if CLAIMED in self.pools:
            driver, others = nvidia_driver(), node_affinity([("pool", "NotIn", CLAIMED)])
            driver["spec"]["template"]["spec"]["nodeSelector"] = {"pool": CLAIMED}
            plugin = daemon_set(PLUGIN.partition("/")[2], affinity=others, tolerations=[{"operator": "Exists"}])
            plugin["metadata"]["namespace"] = PLUGIN.partition("/")[0]
            world.submit(driver, plugin, device_class(), claim_template(TEMPLATE))
        if self.gangs:
            dates = {"starts": self.starts, "ends": self.ends, "block": self.ends is not None}
            world.replies.append(reservation("cr-1", "g5.xlarge", total=RESERVED, **dates))
        return world
