"""The world of one seed, and what is true in it. Nothing here asks gpuscaler what it thinks."""

import json
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from gpuscaler.parsing.fields import get_time
from gpuscaler.sim.api_server import is_covered, is_ready
from gpuscaler.sim.world import Simulation
from tests.builders import GPU, NOW, minutes, seconds
from tests.faults.fast_account import FastAccount
from tests.faults.fleet import OLD_AGE, TEMPLATE, Fleet, GroupView

STORM = minutes(20)
_READ_TAKES = seconds(10)
SOLD_OUT = "We currently do not have sufficient capacity. Launching EC2 instance failed."
JUNK = "not a message"
WORK = "faults/work"
"""The label of each pod that uses a GPU, or that a gang needs, however it shows that."""


class Broken(BaseException):
    """An invariant does not hold. The handlers would catch an Exception, and try again."""


class FailingList(NamedTuple):
    name: str
    """A plural of Kubernetes, or an operation of AWS."""
    later_page: bool


class Pause(NamedTuple):
    since: datetime
    until: datetime
    removals_only: bool


@dataclass(eq=False)
class Invocation:
    """One call of the reconcile function, with the work and the whole gangs that there were when it began."""

    work: list
    in_service: list
    """That of the work which was on instances in service."""
    whole_gangs: set
    is_clean: bool
    """Whether no fault has touched it."""
    failed_lists: set = field(default_factory=set)


class Instance(NamedTuple):
    id: str
    pool: GroupView
    in_service: bool
    protected: bool
    node: dict | None
    pods: list

    @property
    def work(self):
        return [each for each in self.pods if is_work(each)]


def is_work(pod):
    return WORK in pod["metadata"].get("labels", ())


def is_replica(pod):
    return any(owner["kind"] == "ReplicaSet" for owner in pod["metadata"].get("ownerReferences", ()))


def is_leaving(node, purpose):
    taints = (node or {}).get("spec", {}).get("taints") or ()
    return any((each["key"], each.get("value")) == ("gpuscaler/leaving", purpose) for each in taints)


def name_of(item):
    return item["metadata"]["name"]


def uid_of(item):
    return item["metadata"]["uid"]


def gpus_of(pod):
    claimed = sum(each["resourceClaimTemplateName"] == TEMPLATE for each in pod["spec"].get("resourceClaims", ()))
    return claimed + int(pod["spec"]["containers"][0]["resources"]["requests"].get(GPU, 0))


def restarts_of(pod):
    return sum(each.get("restartCount", 0) for each in pod["status"].get("containerStatuses", ()))


def fits(pod, pool):
    """Return whether the pod fits an empty node of the pool. No pod here is short of CPU or memory on one."""
    selected = pod["spec"].get("nodeSelector", {}).get("pool")
    is_let_in = not pool.dedicated or any(each.get("value") == pool.name for each in pod["spec"].get("tolerations", ()))
    return gpus_of(pod) <= pool.gpus and (selected == pool.name if selected else is_let_in)


class FaultWorld:
    def __init__(self, seed, features=(), account=FastAccount):
        self.seed, self.chance = seed, random.Random(seed)
        self.fleet = Fleet(seed, self.chance, features)
        self.pools, saved = self.fleet.pools, self.fleet.world()
        self.sim = Simulation(saved.saved(), saved.settings, NOW, self.fleet.machines(), account)
        self.groups, self.now, self.after = self.sim.account.groups, self.sim.timeline.now, self.sim.timeline.after
        for name in self.fleet.old_pools():
            self.groups[name].launched.update(dict.fromkeys(self.groups[name].launched, NOW - OLD_AGE))
        self.counts = Counter()
        """How often each fault struck, and each call was made that changes the account."""
        self.stormy = True
        self.doomed = set()
        """Instances that EC2 has said it will take."""
        self.failed_hardware = set()
        self.troubled = set()
        """Instances that something is, or was, wrong with. That alone is no reason to end what runs on them."""
        self.images = {}
        """By each image that has been published, in order, how its nodes fare."""
        self.gang_sizes = {}
        self.veterans = set()
        """The uids of gang members that have run in a whole gang, or since before gpuscaler came."""
        self.seen_running = set()
        """The uids of work that was on an instance in service throughout a reconcile that no fault touched."""
        self.invocation = self.pause = None
        self.state_lost_at = NOW - seconds(1)
        self.failing_lists = []
        self.blind_until = self.stale_until = NOW
        self.when_calm, self.when_mended = [], []
        """What undoes the faults that pass by themselves, and then those that last until a person mends them."""

    def require(self, holds, invariant):
        if not holds:
            raise Broken(f"{invariant}; repeat with: python -m tests.faults {self.seed} 1")

    def in_the_storm(self, action):
        self.after(STORM * self.chance.random() * 0.9, action)

    def for_a_while(self, most_seconds, undo):
        """Call `undo` once: after a random time, or when the storm ends."""
        pending = [undo]
        self.when_calm.append(lambda: pending and pending.pop()())
        self.after(seconds(self.chance.uniform(5, most_seconds)), self.when_calm[-1])

    def blind(self):
        """Note that the intents are lost, or that a stale read may hide a resize, so a wrong count is excused."""
        self.blind_until = self.now() + seconds(100)

    def note_reconcile(self, invocation):
        bound = [each for each in invocation.work if each["spec"].get("nodeName")]
        self.seen_running.update(map(uid_of, invocation.in_service))
        # A gang that is first seen whole as EC2 takes one of its nodes has had no time to run.
        losing = {
            self.gang_of(pod)
            for each in self.instances()
            if self.is_doomed(each) and each.node
            for pod in bound
            if pod["spec"]["nodeName"] == name_of(each.node)
        }
        self.veterans.update(uid_of(each) for each in bound if self.gang_of(each) in invocation.whole_gangs - losing)

    def stored(self):
        state = self.sim.api.find("configmaps", "state", "gpuscaler")
        return json.loads(state["data"]["state.json"]) if state else {}

    def meant_to_go(self):
        """Return the removals on record. After a kill, one never sent looks like one that a stale read hides."""
        intents = self.stored().get("intents", {})
        current = [each for each in intents.values() if get_time(each, "until") + _READ_TAKES > self.now()]
        moves = [move for each in current for move in each.get("moves", {}).items()]
        return {instance for instance, move in moves if move in ("Terminating", "EnteringStandby")}

    def group_of(self, instance):
        return next(name for name, group in self.groups.items() if instance in group.launched)

    def hourly_cost(self):
        """Return the price of what runs, and of what the groups have yet to deliver."""
        asked = {name: max(0, self.groups[name].desired - len(self.groups[name].in_service())) for name in self.pools}
        return sum(each.pool.price for each in self.instances()) + sum(
            self.pools[name].price * count for name, count in asked.items()
        )

    def pods(self):
        """Return the users' pods that are not on their way out."""
        found = self.sim.api.all("pods")
        return [
            each
            for each in found
            if each["metadata"]["namespace"] == "ml" and "deletionTimestamp" not in each["metadata"]
        ]

    def work(self):
        return list(filter(is_work, self.pods()))

    def pending(self):
        return [each for each in self.work() if not each["spec"].get("nodeName")]

    def instances(self, *names):
        """Return the instances that are billed and not terminating, of these pools or of all."""
        reply = self.sim.account.moto("ec2", "DescribeInstances")["Reservations"]
        running = {
            each["InstanceId"] for held in reply for each in held["Instances"] if each["State"]["Name"] == "running"
        }
        pods, found = defaultdict(list), []
        for each in self.pods():
            pods[each["spec"].get("nodeName")].append(each)
        for name in names or self.pools:
            for each in self.groups[name].describe()["Instances"]:
                if each["InstanceId"] in running and each["LifecycleState"] != "Terminating":
                    node = self.sim.kubelets.node_of(each["InstanceId"])
                    states = each["LifecycleState"] == "InService", each["ProtectedFromScaleIn"]
                    found.append(
                        Instance(
                            each["InstanceId"], self.pools[name], *states, node, pods[name_of(node)] if node else []
                        )
                    )
        return found

    def instance(self, name):
        return next((each for each in self.instances() if each.id == name), None)

    def instance_under(self, node):
        return next((each for each in self.instances() if each.node and name_of(each.node) == node), None)

    def some_node(self, wanted=lambda _: True):
        """Return an instance in service whose Node has come up: a busy one, more often than not."""
        found = [each for each in self.instances() if each.in_service and self.has_come_up(each) and wanted(each)]
        busy = [each for each in found if each.work]
        return self.chance.choice(busy if busy and self.chance.random() < 0.8 else found) if found else None

    def has_come_up(self, instance):
        return bool(instance.node) and (self.offers_gpus(instance) or bool(instance.work))

    def offers_gpus(self, instance):
        return GPU in instance.node["status"]["capacity"] or bool(self.slices_of(instance))

    def slices_of(self, instance):
        return [
            each for each in self.sim.api.all("resourceslices") if each["spec"]["nodeName"] == name_of(instance.node)
        ]

    def is_doomed(self, instance):
        ends = self.fleet.ends
        is_expiring = instance.pool.name == "held" and ends and self.now() >= NOW + ends - minutes(45)
        return instance.id in self.doomed or bool(is_expiring)

    def is_sound(self, instance):
        is_odd = instance.pool.machine or instance.id in self.troubled or self.is_doomed(instance)
        return not is_odd and not self.is_bad(self.image_of(instance)) and self.has_come_up(instance)

    def image_of(self, instance):
        return self.sim.account.templates.images[instance.id]

    def newest_image(self):
        return next(reversed(self.images), None)

    def is_bad(self, image):
        return self.images.get(image) in ("no_gpu", "crashing")

    def is_to_be_replaced(self, instance):
        upgrade = self.fleet.upgrade
        if not (upgrade and upgrade.replaces and instance.pool.name in upgrade.pools):
            return False
        is_old = upgrade.has_max_age and self.now() - self.groups[instance.pool.name].launched[instance.id] >= OLD_AGE
        return is_old or self.newest_image() not in (None, self.image_of(instance))

    def may_move(self, pod, kinds=("ReplicaSet",)):
        """Return whether the pod may be evicted for an upgrade, or where pods of these kinds of owner may be."""
        is_owned = any(owner["kind"] in kinds for owner in pod["metadata"].get("ownerReferences", ()))
        is_protected = "gpuscaler/do-not-disrupt" in pod["metadata"].get("annotations", ())
        return is_owned and not is_protected and not self.gang_of(pod)

    def may_be_consolidated(self, instance):
        """Return whether the settings let all of the work on a paid instance be moved to save money."""
        consolidation = self.fleet.consolidation
        if not (consolidation and instance.pool.name in consolidation.pools and instance.pool.price):
            return False
        kinds = ("ReplicaSet", "Job") if consolidation.level == "all" else ("ReplicaSet",)
        return all(self.may_move(pod, kinds) and gpus_of(pod) for pod in instance.work)

    def evictions_allowed(self, pod):
        over = [each for each in self.sim.api.all("poddisruptionbudgets") if is_covered(pod, each)]
        return float("inf") if not over else over[0]["status"]["disruptionsAllowed"] if len(over) == 1 else 0

    def has_headroom(self, pool):
        return pool.name == "l4" and minutes(2) <= self.now() - NOW < minutes(16)

    def is_budgeted(self, pod):
        return any(is_covered(pod, each) for each in self.sim.api.all("poddisruptionbudgets"))

    def gang_of(self, pod):
        return name if (name := pod["metadata"]["labels"]["app"]) in self.gang_sizes else None

    def whole_gangs(self):
        bound = Counter(self.gang_of(each) for each in self.work() if each["spec"].get("nodeName"))
        return {name for name, size in self.gang_sizes.items() if bound[name] >= size}

    def is_working(self, pod):
        """Return whether the pod does work now, which a member of a gang that is not whole does not."""
        return is_work(pod) and is_ready(pod) and self.gang_of(pod) in (None, *self.whole_gangs())
