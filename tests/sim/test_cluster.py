"""The model of a cluster does what the kubelet, the API server and the controllers do."""

from gpuscaler.parsing.fields import rfc3339
from tests.builders import NOW, World, budget, group, pod, pods, submit


def ready(sim, name):
    status = sim.api.find("pods", name, "ml")["status"]
    return status["phase"], next(each for each in status["conditions"] if each["type"] == "Ready")


def one_node(**machine):
    world = World(group("t4", "g4dn.12xlarge"))
    world.launch("t4")
    return world.simulated(t4=machine)


def test_a_pod_that_starts_says_since_when_it_is_ready():
    with one_node() as sim:
        submit(sim, pod("asr"))
        sim.settle()

        assert ready(sim, "asr") == ("Running", {"type": "Ready", "status": "True", "lastTransitionTime": rfc3339(NOW)})


def test_a_pod_does_not_start_on_a_node_whose_system_pods_crash():
    with one_node(daemons={"kube-system/aws-node": "crashing"}) as sim:
        submit(sim, pod("asr"))
        sim.settle()

        assert ready(sim, "asr") == (
            "Pending",
            {"type": "Ready", "status": "False", "lastTransitionTime": rfc3339(NOW)},
        )


def evict(sim, name):
    return sim.api.request("POST", f"/api/v1/namespaces/ml/pods/{name}/eviction", {}, {})[0]


def test_a_pod_under_two_budgets_cannot_be_evicted():
    with one_node() as sim:
        submit(sim, pod("asr-0"), budget("asr", 1), budget("asr", 1, "other"))
        sim.settle()

        assert evict(sim, "asr-0") == 500


def test_a_budget_is_refilled_once_the_replacement_is_ready():
    with one_node() as sim:
        covering = budget("asr", 0)
        covering["spec"]["maxUnavailable"] = 1
        submit(sim, pods("asr", 2), covering)
        sim.settle()

        assert [evict(sim, "asr-0"), evict(sim, "asr-1")] == [201, 429]
        sim.settle()
        assert evict(sim, "asr-1") == 201
