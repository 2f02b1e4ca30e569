"""What goes wrong during the storm. To add a strike, write a function of the world and decorate it with `@strike`.

A strike records in the world what is then true, such as `doomed` or `troubled`, and says how it is undone.
"""

import json
from email.utils import format_datetime
from functools import partial

from gpuscaler.parsing.fields import get_time, rfc3339
from gpuscaler.sim.kubelets import daemon_pod
from tests.builders import GPU, minutes, pod, seconds, submit
from tests.faults.fleet import PLUGIN
from tests.faults.workloads import cordon, covering, finish, hidden_work, work
from tests.faults.world import JUNK, SOLD_OUT, FailingList, Pause, name_of

STRIKES = {}
_KUBELET_GRACE = minutes(5)
_LISTS = (
    *("pods", "pods", "pods", "nodes", "nodes", "poddisruptionbudgets", "poddisruptionbudgets", "daemonsets"),
    *("podgroups", "DescribeAutoScalingGroups", "DescribeInstances"),
)


def strike(function):
    STRIKES[function.__name__] = function
    return function


def on_a_node(wanted=lambda _: True):
    """Register a strike that takes an instance too. It returns False, and is not counted, if there is none."""

    def register(function):
        def find_one(world):
            instance = world.some_node(lambda each: each.id not in world.troubled | world.doomed and wanted(each))
            return bool(instance) and function(world, instance)

        STRIKES[function.__name__] = find_one
        return function

    return register


def _some_group(world):
    return world.groups[world.chance.choice([name for name, pool in world.pools.items() if not pool.has_its_own_story])]


# The APIs, the queue and the state.


@strike
def outage(world):
    world.sim.api.down = True
    world.for_a_while(200, lambda: setattr(world.sim.api, "down", False))


@strike
def list_fails(world):
    """Make one kind of list keep failing, on its first page or on a later one."""
    failing = FailingList(world.chance.choice(_LISTS), world.chance.random() < 0.5)
    world.failing_lists.append(failing)
    world.for_a_while(600, partial(world.failing_lists.remove, failing))


@strike
def stale(world):
    span = seconds(world.chance.uniform(5, 60))
    world.sim.account.go_stale(span)
    world.stale_until = world.now() + span


@strike
def lose_state(world):
    if state := world.sim.api.find("configmaps", "state", "gpuscaler"):
        world.sim.api.remove("configmaps", state)
        world.state_lost_at = world.now()
        world.blind()


@strike
def pause(world):
    """Pause for a time, with an annotation that is now and then damaged, and perhaps resume before the end."""
    if world.pause:
        return False
    until, removals_only = world.now() + seconds(world.chance.randint(30, 900)), world.chance.random() < 0.5
    stored = json.dumps({"version": 1, "until": rfc3339(until), "removalsOnly": removals_only})
    if world.chance.random() < 0.2:
        stored, until, removals_only = stored[:-9], until + minutes(600), False

    def annotate(value):
        world.sim.api.ensure_namespace("gpuscaler")
        ours = world.sim.api.find("namespaces", "gpuscaler")
        world.sim.api.patch("namespaces", ours, {"metadata": {"annotations": {"gpuscaler/pause": value}}})
        world.pause = Pause(world.now(), until.replace(microsecond=0), removals_only) if value else None

    annotate(stored)
    world.for_a_while(900, partial(annotate, None))
    return True


@strike
def garble(world):
    world.sim.queue.send(JUNK)


# The groups.


@strike
def shortage(world):
    """Make a group sold out, in some of its zones or as a whole."""
    group = _some_group(world)
    if len(zones := world.pools[group.name].zones) > 1 and world.chance.random() < 0.7:
        group.failing_zones = dict.fromkeys(world.chance.sample(zones, world.chance.randint(1, len(zones))), SOLD_OUT)
        world.for_a_while(600, lambda: setattr(group, "failing_zones", {}))
    else:
        group.failing = SOLD_OUT
        world.for_a_while(600, lambda: setattr(group, "failing", ""))


@strike
def bad_boots(world):
    name, machines = _some_group(world).name, world.sim.kubelets.machines
    machines[name] = world.fleet.machine(name, **{world.chance.choice(["plugin_after", "joins_after"]): "never"})
    world.for_a_while(1800, lambda: machines.update({name: world.fleet.machine(name)}))


@strike
def raised_by_hand(world):
    if (group := _some_group(world)).desired < group.maximum:
        group.resize(group.desired + 1)
        world.blind()


@on_a_node()
def lowered_by_hand(world, instance):
    """Lower a desired size by one, or reset it as Terraform does."""
    group = world.groups[instance.pool.name]
    group.resize(max(group.minimum, world.chance.choice([0, group.desired - 1])))
    world.blind()


@strike
def unbalance(world):
    """Make all but one zone of a group sold out for a while, so that the group rebalances afterwards."""
    group = world.groups["a"]
    group.failing_zones = dict.fromkeys(world.pools["a"].zones[1:], SOLD_OUT)
    submit(world.sim, [work(f"crowd{len(world.sim.timeline.calls)}x{n}-0", pool="a", owner="Job") for n in range(2)])
    world.for_a_while(400, lambda: setattr(group, "failing_zones", {}))


# The nodes.


def _patch_status(world, instance, **status):
    if node := world.sim.kubelets.node_of(instance.id):
        world.sim.api.patch("nodes", node, {"status": status})


def _set_condition(world, instance, kind, status, since=None, **more):
    if node := world.sim.kubelets.node_of(instance.id):
        new = {"type": kind, "status": status, "lastTransitionTime": rfc3339(since or world.now()), **more}
        kept = [each for each in node["status"]["conditions"] if each["type"] != kind]
        _patch_status(world, instance, conditions=[*kept, new])


def _set_ready(world, instance, ready):
    for each in ((now := world.instance(instance.id)) and now.work) or ():
        if each["status"]["phase"] == "Running":
            world.sim.kubelets.set_ready(each, ready)


def _has_plain_gpus(instance):
    return GPU in instance.node["status"]["capacity"]


@on_a_node(_has_plain_gpus)
def hardware_fails(world, instance):
    """Fail a GPU, which the device plugin or the health agent then reports. Its pods may or may not notice."""
    world.troubled.add(instance.id)
    world.failed_hardware.add(instance.id)
    if world.chance.random() < 0.5:
        _patch_status(world, instance, allocatable={GPU: str(world.chance.randrange(instance.pool.gpus))})
    else:
        _set_condition(world, instance, "AcceleratedHardwareReady", "False", reason="NvidiaXID79Error")
    if world.chance.random() < 0.5:
        _set_ready(world, instance, False)


@on_a_node(_has_plain_gpus)
def plugin_crashes(world, instance):
    """Crash the device plugin on each node of a group, or take it away. The pods that have a GPU keep it."""
    api, crashes, ended = world.sim.api, world.chance.random() < 0.7, []

    def set_plugin(each, fares):
        if node := world.sim.kubelets.node_of(each.id):
            for old in api.all("pods"):
                if old["spec"].get("nodeName") == name_of(node) and PLUGIN.endswith(
                    old["metadata"].get("generateName", "?")[:-1]
                ):
                    api.remove("pods", old)
            if fares:
                api.ensure_namespace(PLUGIN.partition("/")[0])
                api.create("pods", daemon_pod(PLUGIN, name_of(node), fares))

    def forget_devices():
        for each in () if ended else hit:
            _patch_status(world, each, capacity={GPU: "0"})

    def recover():
        ended.append(True)
        for each in hit:
            set_plugin(each, "well")
            world.sim.kubelets.advertise(each.id, {GPU: each.pool.gpus})

    hit = [each for each in world.instances(instance.pool.name) if world.is_sound(each)]
    for each in hit:
        world.troubled.add(each.id)
        set_plugin(each, crashes and "crashing")
        _patch_status(world, each, allocatable={GPU: "0"})
    world.after(_KUBELET_GRACE, forget_devices)
    world.for_a_while(1500, recover)


@on_a_node(lambda each: each.work)
def stale_condition(world, instance):
    """Show a health agent's complaint from before the node's pods started, or a fresh one that is not about a GPU."""
    world.troubled.add(instance.id)
    if world.chance.random() < 0.7:
        booted = get_time(instance.node["metadata"], "creationTimestamp") - seconds(1)
        _set_condition(world, instance, "AcceleratedHardwareReady", "False", booted, reason="NvidiaXID79Error")
    else:
        _set_condition(world, instance, "NetworkingReady", "False", reason="IPAMDNotReady")


@on_a_node()
def kubelet_falls_silent(world, instance):
    """Cut a node off. Its containers run on, and after five minutes Kubernetes deletes their pods."""
    silent = world.sim.kubelets.silent

    def show(ready):
        if node := world.sim.kubelets.node_of(instance.id):
            key = "node.kubernetes.io/unreachable"
            taints = [each for each in node["spec"].get("taints", ()) if each["key"] != key]
            taints += [{"key": key, "effect": effect} for effect in ("NoSchedule", "NoExecute") if not ready]
            world.sim.api.patch("nodes", node, {"spec": {"taints": taints}})
        (silent.discard if ready else silent.add)(instance.id)
        _set_condition(world, instance, "Ready", "True" if ready else "Unknown")
        _set_ready(world, instance, ready)

    def delete_pods():
        for each in now.pods if instance.id in silent and (now := world.instance(instance.id)) else ():
            world.sim.api.delete("pods", each)

    world.troubled.add(instance.id)
    show(False)
    world.after(_KUBELET_GRACE, delete_pods)
    world.for_a_while(900, partial(show, True))


@on_a_node(lambda each: each.work)
def application_fails(world, instance):
    """Make pods fail their probes on a node that is well."""
    _set_ready(world, instance, False)
    world.for_a_while(900, partial(_set_ready, world, instance, True))


@on_a_node()
def cordoned_and_forgotten(world, instance):
    world.troubled.add(instance.id)
    cordon(world, instance.id, True)
    world.when_mended.append(partial(cordon, world, instance.id, False))


# The pods.


@on_a_node()
def hidden_user(world, instance):
    """Run a pod that uses the node's GPU without asking for it by its usual name."""
    how, app = world.chance.choice(["env", "dra"]), f"hidden{len(world.sim.timeline.calls)}"
    if not any(each["key"].startswith("gpuscaler/") for each in instance.node["spec"].get("taints", ())):
        owner = world.chance.choice(["ReplicaSet", "Job"])
        submit(world.sim, hidden_work(f"{app}-0", how, on=name_of(instance.node), phase="Pending", owner=owner))
        world.when_mended.append(partial(finish, world, app))


@on_a_node()
def guest_under_a_budget(world, instance):
    """Run a pod that needs no GPU on a GPU node, under a PodDisruptionBudget that may allow nothing."""
    app = f"web{len(world.sim.timeline.calls)}"
    if not any(each["key"].startswith("gpuscaler/") for each in instance.node["spec"].get("taints", ())):
        guest = pod(f"{app}-0", 0, "100m", "256Mi", on=name_of(instance.node), phase="Pending")
        submit(world.sim, guest, covering(app, maxUnavailable=world.chance.randint(0, 1)))
        world.when_mended.append(partial(finish, world, app))


@strike
def land(world):
    """Land a pod on the next node that is tainted as idle, after gpuscaler has listed the pods."""

    def at_a_call(*call):
        if call == ("after", "LIST daemonsets") and world.stormy and at_a_call in world.sim.timeline.faults:
            for each in world.instances():
                taints = each.node["spec"].get("taints", ()) if each.node else ()
                if each.in_service and not each.work and any(taint.get("value") == "idle" for taint in taints):
                    world.sim.timeline.faults.remove(at_a_call)
                    # Only a pod that the kubelet starts fares as its node's image has it.
                    start = {"phase": "Pending"} if world.is_bad(world.image_of(each)) else {}
                    late = work(f"late{len(world.sim.timeline.calls)}-0", owner="Job", on=name_of(each.node), **start)
                    return submit(world.sim, late)
        return None

    world.sim.timeline.faults.append(at_a_call)


# The notices.


def _spot_warning(instance, time, kind="EC2 Spot Instance Interruption Warning"):
    return json.dumps(
        {"source": "aws.ec2", "detail-type": kind, "time": rfc3339(time), "detail": {"instance-id": instance.id}}
    )


def _health_event(world, instance, status, code="INSTANCE_RETIREMENT", begins=None):
    detail = {
        "eventArn": f"arn:aws:health:us-east-1::event/EC2/{code}/{instance.id}",
        "service": "EC2",
        "eventTypeCode": f"AWS_EC2_{code}_SCHEDULED",
        "eventTypeCategory": "scheduledChange",
        "statusCode": status,
        "startTime": format_datetime(begins or world.now() + minutes(30), usegmt=True),
        "affectedEntities": [{"entityValue": instance.id}],
    }
    return json.dumps(
        {"source": "aws.health", "detail-type": "AWS Health Event", "time": rfc3339(world.now()), "detail": detail}
    )


def _tell(world, body, true=True):
    """Send a notice, and perhaps again much later. EC2 stands behind it only if it is true."""
    if true:
        world.sim.account.announce(body)
    world.sim.queue.send(body)
    for _ in range(world.chance.randint(0, 2)):
        world.after(minutes(world.chance.uniform(0, 10)), partial(world.sim.queue.send, body))


@on_a_node(lambda each: each.pool.spot)
def spot_interruption(world, instance):
    world.doomed.add(instance.id)
    _tell(world, _spot_warning(instance, world.now()))
    world.after(minutes(2), partial(world.sim.account.reclaim, instance.id))


@on_a_node()
def retirement(world, instance):
    world.doomed.add(instance.id)
    _tell(world, _health_event(world, instance, "upcoming"))
    world.after(minutes(30), partial(world.sim.account.reclaim, instance.id))


@on_a_node()
def forged_notice(world, instance):
    if world.chance.random() < 0.5:
        _tell(world, _spot_warning(instance, world.now()), true=False)
    else:
        _tell(world, _health_event(world, instance, "upcoming"), true=False)


@on_a_node()
def stale_notice(world, instance):
    """Deliver a warning from hours ago, as a redrive of the dead letters does."""
    _tell(world, _spot_warning(instance, world.now() - minutes(180)), true=False)


@on_a_node()
def cancelled_notice(world, instance):
    """Deliver the notice of a retirement after EC2 has called it off."""
    opened, closed = (_health_event(world, instance, status) for status in ("upcoming", "closed"))
    world.sim.account.announce(opened)
    _tell(world, closed)
    world.after(seconds(world.chance.uniform(0, 200)), partial(_tell, world, opened, true=False))


@on_a_node()
def harmless_notice(world, instance):
    """Send a true notice of something that does not end the instance."""
    advice = _spot_warning(instance, world.now(), "EC2 Instance Rebalance Recommendation")
    _tell(world, advice if instance.pool.spot else _health_event(world, instance, "upcoming", "SYSTEM_REBOOT"))
