"""What stands between gpuscaler and the world: it spoils calls and messages, and shows each change to the checks."""

from gpuscaler.errors import GpuscalerError, UnavailableError
from gpuscaler.kube.transport import Reply
from gpuscaler.sim.moto_session import refusal
from gpuscaler.sim.timeline import Killed
from tests.builders import seconds
from tests.faults.world import JUNK, Invocation

_RESIZES = (
    "SetDesiredCapacity",
    "StartInstances",
    "TerminateInstanceInAutoScalingGroup",
    "EnterStandby",
    "StopInstances",
)


class Calls:
    def __init__(self, world, checks):
        self._world, self._checks, self._is_stalled = world, checks, False
        sim = self._sim = world.sim
        self._answer, sim.account.answer = sim.account.answer, self.answer
        self._request, sim.api.request = sim.api.request, self.request
        self._invoke, sim.invoke = sim.invoke, self.invoke
        self._send, sim.queue.send = sim.queue.send, self.send
        sim.timeline.faults.append(self._at_a_call)
        for group in sim.account.groups.values():
            group.emit, group.on_pick = self.send, lambda instance: self.post_events("group_picks", instance)

    def post_events(self, hook, *arguments):
        for check in self._checks:
            getattr(check, hook)(*arguments)

    def answer(self, service, operation, given):
        if not operation.startswith(("Describe", "Get")):
            self._world.counts[operation] += 1
            self.post_events("before_aws_write", operation, given)
        elif self._fails(operation, "NextToken" in given):
            self._note_list(operation, whole=False)
            raise refusal("InternalFailure", "the list keeps failing", 500)
        return self._answer(service, operation, given)

    def request(self, method, path, query, body=None):
        if method != "GET":
            self.post_events("before_kube_write", method, path.split("/"), body)
        if "limit" not in query:
            return self._request(method, path, query, body)
        plural, key, whole = path.rpartition("/")[2], f"{path} {query.get('fieldSelector', '')}", False
        try:
            if self._fails(plural, "continue" in query):
                return Reply(500, {"kind": "Status", "message": "etcdserver: request timed out"})
            # A server may send fewer items than the limit, which gives a small list a later page.
            reply = self._request(method, path, query | ({"limit": "1"} if self._fails(plural, True) else {}), body)
            whole = True
            return reply
        finally:
            self._note_list(key, whole)

    def _fails(self, name, is_later_page):
        return any(each.name == name and (is_later_page or not each.later_page) for each in self._world.failing_lists)

    def _note_list(self, key, whole):
        if invocation := self._world.invocation:
            (invocation.failed_lists.discard if whole else invocation.failed_lists.add)(key)
            invocation.is_clean &= whole

    def invoke(self, event):
        world, outer = self._world, self._world.invocation
        is_clean = world.now() >= world.stale_until and not outer
        leaving = world.meant_to_go()
        in_service = [
            pod for each in world.instances() if each.in_service and each.id not in leaving for pod in each.work
        ]
        invocation = world.invocation = Invocation(world.work(), in_service, world.whole_gangs(), is_clean)
        try:
            outcome = self._invoke(event)
        finally:
            world.invocation = outer
        if outcome and outcome.error:
            world.require(isinstance(outcome.error, GpuscalerError), f"7: a reconcile crashes: {outcome.error!r}")
        elif outcome and outcome.plan and invocation.is_clean:
            world.note_reconcile(invocation)
            self.post_events("after_reconcile", outcome.plan, world.instances())
        return outcome

    def send(self, body, delay=0):
        """Lose, double or delay a message. A lost tick or warning is a fault like any other."""
        world = self._world
        fate = world.chance.random() if world.stormy and body != JUNK else 1
        if 0.1 < fate < 0.3:
            world.after(seconds(world.chance.uniform(1, 90)), lambda: self._send(body, delay))
        if fate > 0.2:
            self._send(body, delay)

    def _at_a_call(self, moment, call):
        world = self._world
        if not world.stormy or not world.invocation:
            return
        operation = call.partition(":")[2]
        odds = 0.15 if operation in _RESIZES else 0.05 if operation == "SetInstanceProtection" else 0.003
        if world.chance.random() > odds:
            return
        kind = world.chance.choice(["kill", "stall", "error"])
        world.counts[kind] += 1
        world.invocation.is_clean = False
        if kind == "kill":
            raise Killed
        if kind == "error":
            is_refused = operation and moment == "before"
            raise refusal("Throttling", "slow down") if is_refused else UnavailableError("timed out")
        # A call that is on the wire cannot be held up for longer than its timeout.
        is_write = call.startswith(("POST", "PATCH", "DELETE")) or (odds > 0.01 and moment == "before")
        if not is_write and not self._is_stalled:
            self._stall()

    def _stall(self):
        """Hold the function up until its lease has passed to another."""
        self._is_stalled = True
        try:
            self._sim.timeline.sleep(35)
            outer, self._world.invocation = self._world.invocation, None
            self._sim.settle()
            self._world.invocation = outer
            self._sim.queue.tick()
            if event := self._sim.queue.receive():
                self.invoke(event)
        finally:
            self._is_stalled = False
