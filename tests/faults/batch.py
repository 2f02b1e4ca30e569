"""The same faults, with gangs, a reservation and headroom, and the invariants that those add."""

from collections import defaultdict

from gpuscaler.model.frozen import Frozen
from tests.builders import GPU, NOW, gang, group, minutes, reservation, submit, targeting, volcano
from tests.faults.run import SOLD_OUT, Run

RESERVED = 2
LONGEST_HOLD = minutes(2 + 2 + 4 + 3)
"""A gangTimeout before it can launch and one after, a startupTimeout, and the ticks and drains of a release."""
HEADROOM = {"pods": 1, "requests": {GPU: 1}, "hours": "13:02-13:14", "timeZone": "Europe/Berlin"}


def run_of(seed):
    return (BatchRun if seed % 2 else Run)(seed)


class BatchRun(Run):
    prices = Frozen(Run.prices | {"held": 0})

    def world(self):
        self.starts, self.ends = self.chance.choice(
            [(-minutes(600), None), (minutes(6), minutes(900)), (-minutes(600), minutes(62))]
        )
        self.sizes, self.whole_since, self.veterans, self.wasted_since = {}, {}, set(), {}
        held = group("held", "g5.xlarge", maximum=4, template=targeting("cr-1"))
        world = super().world(held, gangTimeout="2m", groups={"l4": {"headroom": HEADROOM}})
        dates = {"starts": self.starts, "ends": self.ends, "block": self.ends is not None}
        world.replies.append(reservation("cr-1", "g5.xlarge", total=RESERVED, **dates))
        return world

    def _plan_work(self):
        for index in range(self.chance.randint(0, 3)):
            self._at_random(self._work, index)
        for name in ("first", "second")[: self.chance.randint(1, 2)]:
            self.sim.timeline.after(minutes(self.chance.uniform(0, 4)), lambda name=name: self._gang(name))
        for name in self.chance.sample(list(Run.prices), self.chance.randint(0, 3)):
            self.faults["partial_delivery"] += 1
            self.sim.account.groups[name].failing = SOLD_OUT
            self.sim.account.groups[name].delivers = self.chance.randint(1, 2)
        self._check_holds()

    def _gang(self, name):
        self.sizes[name] = self.chance.randint(2, 3)
        submit(self.sim, self.chance.choice([gang, volcano])(name, self.sizes[name]))

    def _serve_and_finish(self):
        """Not all gangs need fit at once, so each piece of work ends as soon as it runs."""

        def all_done():
            whole = self._whole()
            for each in self._gpu_pods():
                name = self._gang_of(each)
                if name in whole or (not name and each["status"]["phase"] == "Running"):
                    self.sim.finish(f"ml/{each['metadata']['name']}")
            return not self._gpu_pods()

        if self.ends == minutes(62):
            self.sim.run(minutes(11.5))
            busy = [each for each in self._instances("held") if self._pods_on(each["InstanceId"])]
            self.require(not busy, "2: a block's node is not drained when EC2 takes it")
        self._until(all_done, "every gang and pod runs")

    def _gang_of(self, item):
        return name if (name := item["metadata"]["labels"]["app"]) in self.sizes else None

    def _whole(self):
        bound = defaultdict(list)
        for each in self._gpu_pods():
            if each["spec"].get("nodeName") and (name := self._gang_of(each)):
                bound[name].append(each["metadata"]["uid"])
        return {name: uids for name, uids in bound.items() if len(uids) >= self.sizes[name]}

    def _work_on(self, instance):
        """Less the members of a gang that is not whole, unless gpuscaler has seen them run in one."""
        if self._is_expiring(instance):
            return []
        safe = self.veterans.union(*self._whole().values())
        return [each for each in self._pods_on(instance) if not self._gang_of(each) or each["metadata"]["uid"] in safe]

    def _is_expiring(self, instance):
        is_late = self.ends and self.sim.timeline.now() >= NOW + self.ends - minutes(45)
        return is_late and instance in self.sim.account.groups["held"].launched

    def _is_good(self, instance, launched, now):
        return not self._is_expiring(instance) and super()._is_good(instance, launched, now)

    def _check_holds(self):
        now, whole = self.sim.timeline.now(), self._whole()
        plans = len(self.sim.plans)
        self.whole_since = {name: self.whole_since.get(name, (now, plans)) for name in whole}
        for name, (since, seen) in self.whole_since.items():
            if now - since > minutes(1) and plans > seen + 1:
                self.veterans.update(whole[name])
        # Its clock starts again when it loses its state, and it can do nothing in an outage.
        is_excused = self.sim.api.down or (self.excused_until and now < self.excused_until)
        wasted = [] if is_excused else [each for name in self.prices for each in self._wasted(name)]
        self.wasted_since = {each: self.wasted_since.get(each, now) for each in wasted}
        for (instance, _), since in self.wasted_since.items():
            self.require(now - since <= LONGEST_HOLD, f"8: part of a gang holds {instance} past its deadline")
        self.sim.timeline.after(minutes(0.5), self._check_holds)

    def _wasted(self, name):
        """Sound instances with no work, past those that a minimum or headroom keeps, and the pods that are on each."""
        scaling = self.sim.account.groups[name]
        idle = [
            (instance, frozenset(each["metadata"]["uid"] for each in self._pods_on(instance)))
            for instance in (each["InstanceId"] for each in scaling.in_service())
            if instance not in self.broken | self.doomed
            and (node := self.sim.kubelets.node_of(instance))
            and GPU in node["status"]["capacity"]
            and not self._work_on(instance)
        ]
        kept = len(scaling.in_service()) <= scaling.minimum
        return [] if kept else [each for each in idle if each[1] or not self._headroom(name)]

    def _headroom(self, name):
        return name == "l4" and minutes(2) <= self.sim.timeline.now() - NOW < minutes(16)

    def _check_demand(self, name, good):
        """A gang or headroom may have no use for spare nodes in another group, so then only its own are counted."""
        if name == "held":
            since, size = self.sim.timeline.now() - NOW, good[name]
            is_open = since >= self.starts and (self.ends is None or since < self.ends - minutes(59))
            self.require(is_open and size <= RESERVED, "4: a launch that its reservation does not cover")
        waiting = any(self._gang_of(each) and not each["spec"].get("nodeName") for each in self._gpu_pods())
        spare = {"l4": max(0, good["l4"] - self._headroom("l4"))}
        good = dict(good) | spare
        super()._check_demand(name, {name: good[name]} if waiting or self._headroom(name) else good)
