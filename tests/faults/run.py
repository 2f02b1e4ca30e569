"""One seeded run of the real handlers through faults. The invariants are checked at each call that changes anything."""

import json
import random
from collections import Counter
from datetime import timedelta

from gpuscaler.errors import UnavailableError
from gpuscaler.model.frozen import Frozen
from gpuscaler.sim.kubelets import Machine
from gpuscaler.sim.moto_session import refusal
from gpuscaler.sim.timeline import Killed
from gpuscaler.wire.fields import stamp
from tests.builders import GPU, World, group, minutes, our_taints, pod, seconds, submit

STORM, CALM = minutes(20), minutes(300)
SOLD_OUT = "We currently do not have sufficient capacity. Launching EC2 instance failed."
JUNK = "not a message"
GROWS = ("SetDesiredCapacity", "StartInstances")
REMOVES = ("TerminateInstanceInAutoScalingGroup", "EnterStandby", "StopInstances")


class Broken(BaseException):
    """An invariant does not hold. The handlers would catch an Exception, and try again."""


class Run:
    prices = Frozen({"a": 0.526, "b": 0.526, "l4": 0.8048})

    def __init__(self, seed, only=""):
        """`only` names the one kind of strike to use, beside the faults of calls and messages."""
        self.seed, self.chance, self.only = seed, random.Random(seed), only
        self.limit = self.chance.choice([None, None, 2.5])
        self.minimums = {"a": self.chance.choice([0, 0, 1]), "b": 0, "l4": 0}
        self.faults = Counter()
        self.broken, self.doomed = set(), set()
        self.seen_demand, self.view_failed, self.excused_until = 0, False, None
        self.stormy, self.nested = True, False
        self.stillborn, self.parked, self.state_lost = set(), set(), False

    def world(self, *more, **settings):
        world = World(
            group("a", maximum=3, minimum=self.minimums["a"], desired=self.minimums["a"]),
            group("b", maximum=3, zones=["us-east-1b"]),
            group("l4", "g6.xlarge", maximum=4),
            group("watched", mode="observe", tags={"gpuscaler:hourly-price": "0"}),
            group("theirs", mode=None),
            *more,
            idleTimeout="1m",
            startupTimeout="4m",
            unhealthyTimeout="2m",
            maxHourlyCost=self.limit,
            groups={"b": {"scaleDown": self.chance.choice(["stop", "terminate"])}} | settings.pop("groups", {}),
            **settings,
        )
        return world.submit(pod("malformed", cpu="lots"))

    def go(self):
        with self.world().simulated() as self.sim:
            sim = self.sim
            self._watch_calls()
            self._plan_work()
            for _ in range(self.chance.randint(3, 10)):
                self._at_random(self._strike)
            sim.timeline.faults.append(self._at_a_call)
            sim.run(STORM)
            self._calm_down()
            self._serve_and_finish()
            self._until(self._at_minimum, "the fleet returns to its minimum")
            self.require(all(body == JUNK for body, _ in sim.queue.dead_letters), "7: only junk is dead-lettered")
            self.require(
                all(each.shape.allocatable[GPU] == 1 for plan in sim.plans for each in plan.groups),
                "6: the prediction holds",
            )
        return self

    def require(self, holds, invariant):
        if not holds:
            raise Broken(f"{invariant}; repeat with: python -m tests.faults {self.seed} 1")

    def _plan_work(self):
        for index in range(self.chance.randint(2, 7)):
            self._at_random(self._work, index)

    def _serve_and_finish(self):
        self._until(self._all_served, "every pod that can be served runs")
        for each in self._gpu_pods():
            self.sim.finish(f"ml/{each['metadata']['name']}")

    def _until(self, is_done, what):
        end = self.sim.timeline.now() + CALM
        while not is_done():
            self.require(self.sim.timeline.now() < end, f"5: {what}")
            self.sim.run(minutes(1))

    def _all_served(self):
        return sum(each["status"]["phase"] == "Running" for each in self._gpu_pods()) >= min(
            len(self._gpu_pods()), 3 if self.limit else 10
        )

    def _at_minimum(self):
        groups = self.sim.account.groups
        billed = [each for name in self.prices for each in self._instances(name) if each["power"] == "running"]
        wanted = sum(self.minimums.values())
        return len(billed) == wanted == sum(groups[name].desired for name in self.prices) and not our_taints(self.sim)

    def _gpu_pods(self):
        found = [each for each in self.sim.api.all("pods") if each["metadata"]["name"] != "malformed"]
        return [each for each in found if not each["metadata"].get("deletionTimestamp")]

    def _instances(self, name):
        reply = self.sim.account.moto("ec2", "DescribeInstances")
        power = {
            each["InstanceId"]: each["State"]["Name"] for held in reply["Reservations"] for each in held["Instances"]
        }
        members = self.sim.account.groups[name].describe()["Instances"]
        return [
            each | {"power": power[each["InstanceId"]]} for each in members if each["LifecycleState"] != "Terminating"
        ]

    # What happens to the world.

    def _at_random(self, action, *arguments):
        self.sim.timeline.after(STORM * self.chance.random() * 0.9, lambda: action(*arguments))

    def _work(self, index):
        submit(self.sim, pod(f"job{index}-0", owner="Job"))
        if self.chance.random() < 0.6:
            self.sim.timeline.after(minutes(self.chance.uniform(1, 8)), lambda: self.sim.finish(f"ml/job{index}-0"))

    def _strike(self):
        strikes = (
            self._outage,
            self._stale,
            self._shortage,
            self._bad_boots,
            self._lose_gpu,
            self._interrupt,
            self._lose_state,
            self._by_hand,
            self._garble,
            self._land,
        )
        strike = getattr(self, f"_{self.only}") if self.only else self.chance.choice(strikes)
        self.faults[strike.__name__.lstrip("_")] += 1
        strike(self.chance.choice(list(self.prices)))

    def _for_a_while(self, most, undo):
        self.sim.timeline.after(seconds(self.chance.uniform(5, most)), undo)

    def _outage(self, _):
        self.sim.api.down = True
        self._for_a_while(200, lambda: setattr(self.sim.api, "down", False))

    def _stale(self, _):
        self.sim.account.go_stale(seconds(self.chance.uniform(5, 60)))

    def _shortage(self, name):
        self.sim.account.groups[name].failing = SOLD_OUT
        self._for_a_while(600, lambda: setattr(self.sim.account.groups[name], "failing", ""))

    def _bad_boots(self, name):
        self.sim.kubelets.machines[name] = Machine(**{self.chance.choice(["plugin_after", "joins_after"]): "never"})
        self._for_a_while(1800, lambda: self.sim.kubelets.machines.pop(name, None))

    def _some_node(self, name):
        found = [
            each["InstanceId"]
            for each in self.sim.account.groups[name].in_service()
            if self.sim.kubelets.node_of(each["InstanceId"])
        ]
        return self.chance.choice(found) if found else None

    def _lose_gpu(self, name):
        if instance := self._some_node(name):
            self.broken.add(instance)
            self.sim.kubelets.advertise(instance, {GPU: 0})

    def _interrupt(self, name):
        if instance := self._some_node(name):
            self.doomed.add(instance)
            event = {
                "source": "aws.ec2",
                "detail-type": "EC2 Spot Instance Interruption Warning",
                "detail": {"instance-id": instance},
            }
            self.sim.queue.send(json.dumps(event | {"time": stamp(self.sim.timeline.now())}))
            self.sim.timeline.after(minutes(2), lambda: self.sim.account.reclaim(instance))

    def _lose_state(self, _):
        if state := self.sim.api.find("configmaps", "state", "gpuscaler"):
            self.sim.api.remove("configmaps", state)
            self.state_lost = True
            self._excuse()

    def _by_hand(self, name):
        scaling = self.sim.account.groups[name]
        if scaling.desired < scaling.maximum:
            scaling.resize(scaling.desired + 1)
            self._excuse()

    def _excuse(self):
        """With no intent, or a change that a stale read hides, a launch too many cannot be avoided."""
        self.excused_until = self.sim.timeline.now() + seconds(100)

    def _garble(self, _):
        self.sim.queue.send(JUNK)

    def _land(self, _):
        """A pod that tolerates everything lands on the next node that is tainted, just as that happens."""

        def land(moment, call):
            tainted = [
                each
                for each in self.sim.api.all("nodes")
                if any(taint.get("value") == "idle" for taint in each["spec"].get("taints", ()))
            ]
            if tainted and (moment, call) == ("after", "LIST daemonsets") and self.stormy:
                self.sim.timeline.faults.remove(land)
                submit(
                    self.sim,
                    pod(
                        f"late{len(self.sim.timeline.calls)}-0",
                        owner="Job",
                        on=tainted[0]["metadata"]["name"],
                        phase="Running",
                    ),
                )

        self.sim.timeline.faults.append(land)

    def _at_a_call(self, moment, call):
        if not self.stormy or not self.in_handler:
            return
        changes = call.partition(":")[2] in GROWS + REMOVES
        if self.chance.random() > (0.15 if changes else 0.004):
            return
        kind = self.chance.choice(["kill", "stall", "error"])
        self.faults[kind] += 1
        if kind == "kill":
            raise Killed
        if kind == "error":
            raise (
                refusal("Throttling", "slow down")
                if ":" in call and moment == "before"
                else UnavailableError("timed out")
            )
        # A call that is on the wire cannot be held up for longer than its timeout.
        if (
            not self.nested
            and not (changes and moment == "before")
            and not call.startswith(("POST", "PATCH", "DELETE"))
        ):
            self.nested = True
            try:
                self.sim.timeline.sleep(35)
                self.sim.settle()
                self.sim.queue.tick()
                self.sim.invoke(self.sim.queue.receive())
            finally:
                self.nested, self.in_handler = False, True

    def _calm_down(self):
        self.stormy, self.sim.api.down = False, False
        self.sim.kubelets.machines.clear()
        for each in self.sim.account.groups.values():
            each.failing = ""

    # What must hold.

    def _watch_calls(self):
        sim, self.in_handler = self.sim, False
        answer, request, invoke, send = sim.account.answer, sim.api.request, sim.invoke, sim.queue.send

        def checked_answer(service, operation, given):
            if not operation.startswith(("Describe", "Get")):
                self._check_change(operation, given)
            return answer(service, operation, given)

        def checked_request(method, path, query, body=None):
            if path.endswith("/eviction"):
                namespace, name = path.split("/")[4], path.split("/")[6]
                if evicted := sim.api.find("pods", name, namespace):
                    self._check_loss(
                        sim.api.find("nodes", evicted["spec"]["nodeName"])["spec"]["providerID"].rpartition("/")[2]
                    )
            if path == "/api/v1/pods" and "nodeName" not in query["fieldSelector"] and "!=" in query["fieldSelector"]:
                self.seen_demand, self.view_failed = max(self.seen_demand, len(self._gpu_pods())), sim.api.down
            return request(method, path, query, body)

        def checked_invoke(event):
            self.in_handler, self.seen_demand = True, self.seen_demand if self.nested else 0
            try:
                return invoke(event)
            finally:
                self.in_handler = False

        def unreliable_send(body):
            """Lost, doubled or late, and so out of order. A lost tick or warning is a fault like any other."""
            fate = self.chance.random() if self.stormy and body != JUNK else 1
            if 0.1 < fate < 0.3:
                sim.timeline.after(seconds(self.chance.uniform(1, 90)), lambda: send(body))
            if fate > 0.2:
                send(body)

        sim.account.answer, sim.api.request, sim.invoke, sim.queue.send = (
            checked_answer,
            checked_request,
            checked_invoke,
            unreliable_send,
        )
        for each in sim.account.groups.values():
            each.emit = unreliable_send

    def _check_change(self, operation, given):
        instance = given.get("InstanceId") or (given.get("InstanceIds") or given.get("Resources") or [None])[0]
        name = given.get("AutoScalingGroupName") or (given["Tags"][0].get("ResourceId") if "Tags" in given else None)
        name = name or next((key for key, each in self.sim.account.groups.items() if instance in each.launched), None)
        self.require(name in self.prices, f"4: {operation} on {name}, which has not opted in")
        scaling = self.sim.account.groups[name]
        if operation in ("EnterStandby", "ExitStandby", "StartInstances"):
            (self.parked.add if operation == "EnterStandby" else self.parked.discard)(instance)
        if operation in REMOVES:
            self.require(not self.view_failed, "3: a removal on a failed view")
            self.require(
                instance not in scaling.terminating or instance in self.doomed, f"1: {instance} is terminated twice"
            )
            self._check_loss(instance)
            node = self.sim.kubelets.node_of(instance)
            if instance not in self.doomed and not (node and GPU in node["status"]["capacity"]):
                self.stillborn |= {instance} & {each["InstanceId"] for each in scaling.in_service()}
        if operation == "SetDesiredCapacity":
            size = given["DesiredCapacity"]
            self.require(scaling.minimum <= size <= scaling.maximum, "4: a size past a group's limits")
            exposed = [each for each in scaling.in_service() if not each["ProtectedFromScaleIn"]]
            for each in exposed[: max(0, len(scaling.in_service()) - size)]:
                self._check_loss(each["InstanceId"])
            self._check_growth(name, size - scaling.desired)
        elif operation == "StartInstances":
            self._check_growth(
                name,
                sum(each["power"] == "stopped" for each in self._instances(name) if each["InstanceId"] == instance),
            )

    def _check_loss(self, instance):
        self.require(not self._work_on(instance) or instance in self.doomed, f"2: work on {instance} is killed")

    def _pods_on(self, instance):
        node = self.sim.kubelets.node_of(instance)
        return [each for each in self._gpu_pods() if node and each["spec"].get("nodeName") == node["metadata"]["name"]]

    def _work_on(self, instance):
        return self._pods_on(instance)

    def _check_demand(self, name, good):
        """`good` counts by group the nodes that could take a pod, once `name` has grown."""
        nodes = sum(good.values())
        self.require(nodes <= self.seen_demand + len(self.doomed), f"1: {nodes} nodes for {self.seen_demand} pods")

    def _check_growth(self, name, added):
        now = self.sim.timeline.now()
        if added <= 0 or (self.excused_until and now < self.excused_until):
            return
        good, cost = Counter({name: added}), added * self.prices[name]
        for key, price in self.prices.items():
            scaling = self.sim.account.groups[key]
            running = [each["InstanceId"] for each in self._instances(key) if each["power"] == "running"]
            undelivered = max(0, scaling.desired - len(scaling.in_service()))
            failed = scaling.activities and scaling.activities[0]["StatusCode"] == "Failed"
            good[key] += sum(self._is_good(each, scaling.launched[each], now) for each in running) + (
                0 if failed else undelivered
            )
            cost += price * (len(running) + undelivered)
        self._check_demand(name, good)
        self.require(not self.limit or not self.prices[name] or cost <= self.limit + 1e-9, f"4: ${cost:.2f} an hour")
        launched = self.sim.account.groups[name].launched
        last = sorted(launched, key=launched.get)[-3:]
        failing = len(last) == 3 and all(each in self.stillborn for each in last)
        self.require(
            self.state_lost or not failing or now - launched[last[-1]] > minutes(30), "5: launches into a failing group"
        )

    def _is_good(self, instance, launched, now):
        node = self.sim.kubelets.node_of(instance)
        works = node and node["status"]["allocatable"].get(GPU) == "1"
        written_off = self.doomed | self.broken | self.parked | self._meant_to_go()
        return instance not in written_off and bool(works or now - launched < timedelta(minutes=3.9))

    def _meant_to_go(self):
        """After a kill, a termination that was never sent looks just like one that a stale read hides."""
        state = self.sim.api.find("configmaps", "state", "gpuscaler")
        intents = json.loads(state["data"]["state.json"]).get("intents", {}) if state else {}
        moves = [move for each in intents.values() for move in each.get("moves", {}).items()]
        return {instance for instance, move in moves if move == "Terminating"}
