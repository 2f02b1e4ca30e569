from dataclasses import replace

import pytest

from gpuscaler.aws.replies import tags_of
from gpuscaler.decide.upkeep.cleanup import Inventory, Unprotection, plan_cleanup
from gpuscaler.errors import UnavailableError
from gpuscaler.model.group import Group, Instance
from gpuscaler.model.node import Node
from gpuscaler.model.state import Intent, State
from gpuscaler.reconcile.cleanup import clean_up
from gpuscaler.sim.moto_session import refusal
from gpuscaler.sim.timeline import Killed
from tests.builders import NOW, TAG, World, group, idle_for, minutes, node, once, our_taints, pod, submit

OURS = {"gpuscaler/protected": "1"}
LABEL = "k8s.amazonaws.com/accelerator"


def cleanup(sim, **flags):
    said = []
    return clean_up(sim.clients, said.append, **flags), "\n".join(said)


def instances(sim, name="t4"):
    return [each["InstanceId"] for each in sim.account.groups[name].describe()["Instances"]]


def protected(sim):
    members = [each for held in sim.account.groups.values() for each in held.describe()["Instances"]]
    return [each["InstanceId"] for each in members if each["ProtectedFromScaleIn"]]


def protect(sim, name="t4"):
    request = {"AutoScalingGroupName": name, "InstanceIds": instances(sim, name), "ProtectedFromScaleIn": True}
    sim.account.moto("autoscaling", "SetInstanceProtection", **request)


def metadata(sim, part):
    return sorted(key for each in sim.api.all("nodes") for key in each["metadata"].get(part, {}))


def tags(sim):
    return tags_of(sim.account.groups["t4"].describe())


def observe_only(sim):
    tag = {"ResourceId": "t4", "ResourceType": "auto-scaling-group", "Key": "gpuscaler:mode", "Value": "observe"}
    sim.account.moto("autoscaling", "CreateOrUpdateTags", Tags=[tag | {"PropagateAtLaunch": False}])


def record(sim, *owned):
    seen = sim.clients.store.read()
    sim.clients.store.replace(seen, seen.state.but(protected=owned))


def busy(*groups, **settings):
    """Two busy nodes in each group, whose annotations say that their protection is ours."""
    world = World(*groups, **settings)
    for name in world.groups:
        for index in range(2):
            world.submit(pod(f"{name}-{index}", on=world.join(name, annotations=dict(OURS))))
    return world


@pytest.fixture
def lowered():
    """A group whose size was reset to 0 beneath two protected nodes, and no state."""
    with busy(group("t4", mode="observe")).simulated() as sim:
        protect(sim)
        sim.account.groups["t4"].resize(0)
        yield sim


@pytest.fixture
def used():
    """A group that gpuscaler has tagged, with a node that it has labelled and one that its owner did."""
    world = World(group("t4", tags={TAG + "label/team": "speech"}))
    world.submit(pod("asr", on=world.join("t4", annotations={"gpuscaler/do-not-disrupt": "true"})))
    world.join("t4", labels={LABEL: "mine"}, taints=["gpuscaler/pool=a:NoSchedule"])
    with world.simulated() as sim:
        sim.run(minutes(2))
        assert {"gpuscaler:own-tags", TAG + "resources/nvidia.com/gpu"} <= tags(sim).keys()
        assert {"gpuscaler/labelled", "gpuscaler/idle-since"} <= set(metadata(sim, "annotations"))
        yield sim


def test_our_marks_go_and_the_operators_stay_and_an_observer_brings_none_back(used):
    observe_only(used)
    whole, said = cleanup(used)
    used.run(minutes(3))

    assert whole
    assert "warning" not in said
    assert tags(used).keys() == {"gpuscaler:cluster", "gpuscaler:mode", TAG + "label/team"}
    assert metadata(used, "annotations") == ["gpuscaler/do-not-disrupt"]
    assert (metadata(used, "labels").count(LABEL), our_taints(used)) == (1, ["gpuscaler/pool"])
    assert cleanup(used) == (True, "Nothing to lift.")


def test_keep_tags_hands_the_template_tags_and_the_label_over(used):
    before = tags(used)

    assert cleanup(used, keep_tags=True)[0]
    assert before.keys() - tags(used).keys() == {"gpuscaler:own-tags"}
    assert metadata(used, "labels").count(LABEL) == 2
    assert metadata(used, "annotations") == ["gpuscaler/do-not-disrupt"]


def test_the_label_stays_if_a_daemon_set_would_lose_its_pods(used):
    spec = {"nodeSelector": {LABEL: "nvidia-t4"}, "containers": [{"name": "main", "image": "exporter"}]}
    name = {"name": "exporter", "namespace": "ml"}
    submit(used, {"kind": "DaemonSet", "metadata": name, "spec": {"template": {"metadata": {}, "spec": spec}}})

    assert "ml/exporter selects by it" in cleanup(used)[1]
    assert metadata(used, "labels").count(LABEL) == 2


def test_an_autoscaler_that_would_mark_again_is_warned_of_until_it_has_stopped(used):
    assert "will mark t4 again" in cleanup(used, dry_run=True)[1]
    used.timeline.sleep(600)
    assert "warning" not in cleanup(used, dry_run=True)[1]


def test_a_dry_run_only_reads(lowered):
    version, calls = lowered.api.version, len(lowered.timeline.calls)
    whole, said = cleanup(lowered, dry_run=True)

    assert whole
    assert "would raise the desired size of group t4 to 2" in said
    assert lowered.api.version == version
    assert all("Describe" in call for call in lowered.timeline.calls[calls:] if call.startswith(("ec2", "autoscaling")))


def test_a_size_beneath_the_instances_is_raised_first_so_no_work_ends(lowered):
    assert cleanup(lowered)[0]
    lowered.account.groups["t4"].converge()
    lowered.run(minutes(2))

    assert (protected(lowered), len(lowered.running()), lowered.launched()) == ([], 2, {})


def test_protection_stays_ours_where_the_maximum_is_too_low_until_forced(lowered):
    lowered.account.groups["t4"].maximum = 1
    record(lowered, *instances(lowered))
    whole, said = cleanup(lowered)

    assert not whole
    assert "has 2 instances and a maximum of 1" in said
    assert len(protected(lowered)) == len(metadata(lowered, "annotations")) == 2
    assert len(lowered.clients.store.read().state.protected) == 2

    assert cleanup(lowered, force=True)[0]
    assert (protected(lowered), lowered.account.groups["t4"].desired) == ([], 1)


@pytest.mark.slow
def test_a_crash_at_any_call_ends_no_work_and_the_next_run_finishes():
    def crash(*_):
        if next(countdown, None) is None:
            raise Killed

    for survived in range(100):
        with busy(group("t4", mode="observe")).simulated() as sim:
            protect(sim)
            sim.account.groups["t4"].resize(0)
            countdown = iter(range(survived))
            sim.timeline.faults.append(crash)
            try:
                cleanup(sim)
                break
            except Killed:
                sim.timeline.faults.clear()
            sim.account.groups["t4"].converge()

            assert cleanup(sim)[0]
            assert (protected(sim), metadata(sim, "annotations"), sim.sizes()) == ([], [], {"t4": 2})
    assert 15 < survived < 99


@pytest.mark.parametrize("call", ["SetDesiredCapacity", "SetInstanceProtection"])
def test_a_failure_leaves_that_groups_protection_ours_and_the_rest_is_done(call):
    with busy(group("a10g", "g5.xlarge"), group("t4")).simulated() as sim:
        protect(sim, "a10g")
        protect(sim, "t4")
        record(sim, *protected(sim))
        sim.account.groups["a10g"].resize(0)
        once(sim, "before", f"autoscaling:{call}", refusal("AccessDenied", "not you"))
        whole, said = cleanup(sim)

        assert not whole
        assert "AccessDenied: not you" in said
        assert protected(sim) == instances(sim, "a10g") == list(sim.clients.store.read().state.protected)
        assert len(metadata(sim, "annotations")) == 2


def test_the_state_alone_owns_an_instance_with_no_node_and_the_users_protection_stays():
    world = World(group("t4"), dryRun=True)
    world.launch("t4")
    world.join("t4")
    with world.simulated() as sim:
        ours, theirs = instances(sim)
        protect(sim)
        dry, sim.clients = sim.clients, replace(sim.clients, settings=World().settings)
        record(sim, ours)

        assert clean_up(dry, print)
        assert (protected(sim), sim.clients.store.read().state.protected) == ([theirs], ())


@pytest.mark.parametrize("tagged", [{}, {"gpuscaler:cluster": "other", "gpuscaler:own-tags": "1:"}])
def test_a_group_that_lost_its_tag_is_found_by_its_nodes(tagged):
    world = busy(group("t4", mode=None, tags=tagged), cluster="prod")
    world.join("t4", taints=["gpuscaler/leaving=idle:NoSchedule", "gpuscaler/sparse=true:PreferNoSchedule"])
    with world.simulated() as sim:
        protect(sim)

        assert cleanup(sim)[0]
        assert (protected(sim), our_taints(sim), metadata(sim, "annotations")) == (instances(sim)[2:], [], [])
        assert tags(sim) == tagged


def test_the_record_of_a_protection_in_another_account_stays_until_forced():
    with World(group("t4")).submit(node("far", instance="i-0far", annotations=dict(OURS))).simulated() as sim:
        assert (cleanup(sim)[0], metadata(sim, "annotations")) == (False, list(OURS))
        assert (cleanup(sim, force=True)[0], metadata(sim, "annotations")) == (True, [])


def test_nothing_is_lifted_if_a_list_fails(lowered):
    once(lowered, "before", "ec2:DescribeInstances", refusal("UnauthorizedOperation", "no"))

    with pytest.raises(UnavailableError):
        cleanup(lowered)
    assert len(protected(lowered)) == len(metadata(lowered, "annotations")) == 2


def test_a_stopped_instance_is_named_with_its_command_on_every_run():
    world = World(group("t4"), scaleDown="stop")
    world.join("t4", **idle_for(minutes(20)))
    with world.simulated() as sim:
        sim.run(minutes(4))
        [stopped] = instances(sim)
        first, second = cleanup(sim)[1], cleanup(sim)[1]
        [held] = sim.account.moto("ec2", "DescribeInstances")["Reservations"]

    assert f"{stopped} is stopped on standby, where gpuscaler put it" in first
    assert all(f"--instance-id {stopped} --no-should-decrement-desired-capacity" in each for each in (first, second))
    assert "gpuscaler:heading" not in tags_of(held["Instances"][0])


def planned(*groups, nodes=(), state=None):
    state = state or State(protected=("i-1",))
    return plan_cleanup(Inventory(NOW, state, nodes, groups, (), set(), set(), {}))


ONE = Group("t4", 0, 4, 1, instances=(Instance("i-1", protected=True, private_ip="10.0.0.1"),))


def test_what_a_group_gives_all_its_instances_stays():
    plan = planned(replace(ONE, protects_new=True))

    assert (plan.unprotections, plan.refusals) == ((), ())


def test_a_weighted_group_keeps_its_protection():
    plan = planned(replace(ONE, weighted=True))

    assert (plan.unprotections, [why.reason for why in plan.refusals]) == ((), ["Weighted"])


def test_a_decrease_that_aws_does_not_show_yet_is_undone_too():
    intent = Intent(size=0, replaces=(1,), moves={"i-1": "Terminating"}, until=NOW + minutes(1))
    state = State(protected=("i-1",), intents={"t4": intent})

    assert planned(ONE, state=state).unprotections == (Unprotection("t4", ("i-1",), 1),)


def test_a_node_with_no_provider_id_owns_only_an_address_that_one_instance_has():
    nodes = (Node("worker", internal_ip="10.0.0.1", annotations=OURS),)
    twin = replace(ONE, name="twin", instances=(replace(ONE.instances[0], id="i-2"),))
    doubted = planned(ONE, twin, nodes=nodes, state=State())

    assert planned(ONE, nodes=nodes, state=State()).unprotections == (Unprotection("t4", ("i-1",), None),)
    assert (doubted.unprotections, doubted.unmarkings, len(doubted.refusals)) == ((), (), 1)
