"""What gpuscaler relies on from Kubernetes, asked of the in-memory cluster and of a real one in the same words."""

from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice

import pytest

from gpuscaler.aws.clients import Aws
from gpuscaler.clock import Clock
from gpuscaler.errors import LeaseError, RefusedError
from gpuscaler.kube import kinds, node_writes
from gpuscaler.kube.client import UNBOUND, UNFINISHED, KubeClient
from gpuscaler.kube.kubeconfig import from_secret
from gpuscaler.kube.pods import parse_pod
from gpuscaler.kube.state_store import StateStore
from gpuscaler.kube.transport import HttpTransport
from gpuscaler.model.plan import KubeEvent
from gpuscaler.model.settings import Settings
from gpuscaler.model.state import State
from gpuscaler.reconcile.clients import Clients
from gpuscaler.reconcile.events import post_events
from gpuscaler.sim.api_server import ApiServer
from gpuscaler.sim.scheduler import Scheduler
from gpuscaler.sim.timeline import Timeline
from rig.cluster import NAMESPACES, PODS, gpu_pod, is_unschedulable
from rig.kubelet import GPU, ready_node
from rig.processes import eventually

pytestmark = pytest.mark.xdist_group("e2e")

CONFIG_MAPS = f"{NAMESPACES}/default/configmaps"
PDBS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"


class InMemory:
    def __init__(self):
        self.clock = Timeline(datetime(2030, 1, 1, tzinfo=UTC))
        self.transport = ApiServer(self.clock)

    def until(self, what, probe):
        Scheduler(self.transport, self.clock).step()
        return eventually(what, probe, timeout=0)

    def forget_the_first_version(self):
        self.transport.compact()


class Real:
    until = staticmethod(eventually)

    def __init__(self, plane):
        self.clock = Clock()
        self.transport = HttpTransport(from_secret("rig", plane.kubeconfig().encode(), self.clock))

    def forget_the_first_version(self):
        """The rig starts the API server after it, so there is nothing to do."""


@pytest.fixture(params=["in memory", "real"])
def backend(request):
    if request.param == "in memory":
        return InMemory()
    request.getfixturevalue("cluster")
    return Real(request.getfixturevalue("plane"))


@pytest.fixture
def kube(backend):
    return KubeClient(backend.transport, backend.clock, page_size=2)


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def names(items):
    return [item["metadata"]["name"] for item in items]


def version(item):
    return item["metadata"]["resourceVersion"]


def unserved_pod(name):
    """No scheduler touches it, so only the test changes it."""
    return gpu_pod(name, schedulerName="nobody")


def refusal(kube, method, path, body=None):
    with pytest.raises(RefusedError) as refused:
        kube.write(method, path, body)
    return refused.value.code


def changes(kube, fields, since, count):
    with closing(kube.watch(kinds.POD.path(), fields, since, 5)) as events:
        return list(islice((event for event in events if event["type"] != "BOOKMARK"), count))


class TestLists:
    def test_an_empty_list_has_a_kind_and_a_version_to_watch_from(self, kube):
        (page,) = kube.pages(kinds.POD.path())

        assert (page["kind"], page["items"]) == ("PodList", [])
        assert version(page)

    def test_pages_hold_every_object_once_in_the_order_of_their_names(self, kube):
        for name in "ecadb":
            kube.write("POST", PODS, unserved_pod(name))

        assert [names(page["items"]) for page in kube.pages(kinds.POD.path())] == [["a", "b"], ["c", "d"], ["e"]]

    def test_later_pages_show_the_cluster_as_it_was_at_the_first(self, kube):
        for name in "abc":
            kube.write("POST", PODS, unserved_pod(name))
        pages = kube.pages(kinds.POD.path())
        first = next(pages)

        kube.write("DELETE", f"{PODS}/c")
        kube.write("POST", PODS, unserved_pod("d"))

        (second,) = pages
        assert names(second["items"]) == ["c"]
        assert version(second) == version(first)

    def test_items_of_a_list_do_not_name_their_kind(self, kube):
        kube.write("POST", PODS, unserved_pod("a"))

        assert "kind" not in kube.items(kinds.POD.path())[0]
        assert kube.get(f"{PODS}/a")["kind"] == "Pod"

    def test_a_namespace_lists_only_its_own(self, kube):
        kube.write("POST", NAMESPACES, {"metadata": {"name": "ml"}})
        kube.write("POST", f"{NAMESPACES}/ml/pods", unserved_pod("") | {"metadata": {"name": "theirs"}})
        kube.write("POST", PODS, unserved_pod("ours"))

        assert names(kube.items(PODS)) == ["ours"]
        assert names(kube.items(kinds.POD.path())) == ["ours", "theirs"]

    @pytest.mark.parametrize(
        ("fields", "selected"),
        [
            (UNBOUND, ["waiting"]),
            (UNFINISHED, ["bound", "waiting"]),
            ("spec.nodeName=a", ["bound", "succeeded"]),
        ],
    )
    def test_field_selectors_choose_by_node_and_phase(self, kube, fields, selected):
        for pod in (gpu_pod("bound", nodeName="a"), gpu_pod("succeeded", nodeName="a")):
            kube.write("POST", PODS, pod)
        for name in ("failed", "waiting"):
            kube.write("POST", PODS, unserved_pod(name))
        for name in ("failed", "succeeded"):
            kube.write("PATCH", f"{PODS}/{name}/status", {"status": {"phase": name.title()}})

        assert names(kube.items(kinds.POD.path(), fields)) == selected

    def test_a_field_that_cannot_be_selected_on_is_refused(self, kube):
        with pytest.raises(RefusedError) as refused:
            kube.items(kinds.POD.path(), "spec.priority=0")

        assert refused.value.code == "400"


class TestWrites:
    def test_a_new_pod_is_pending_and_has_an_identity(self, kube):
        pod = parse_pod(kube.write("POST", PODS, unserved_pod("a")))

        assert (pod.phase, pod.unschedulable) == ("Pending", False)
        assert pod.uid
        assert pod.created

    def test_a_name_can_be_created_only_once(self, kube):
        kube.write("POST", CONFIG_MAPS, config_map("a"))

        assert refusal(kube, "POST", CONFIG_MAPS, config_map("a")) == "409"

    @pytest.mark.parametrize("method", ["PUT", "PATCH"])
    def test_of_two_writes_from_one_version_only_the_first_lands(self, kube, method):
        read = kube.write("POST", CONFIG_MAPS, config_map("a", holder="nobody"))

        written = kube.write(method, f"{CONFIG_MAPS}/a", read | {"data": {"holder": "first"}})

        assert version(written) != version(read)
        assert refusal(kube, method, f"{CONFIG_MAPS}/a", read | {"data": {"holder": "second"}}) == "409"
        assert kube.get(f"{CONFIG_MAPS}/a")["data"] == {"holder": "first"}

    def test_a_write_that_changes_nothing_keeps_the_version(self, kube):
        read = kube.write("POST", CONFIG_MAPS, config_map("a", holder="nobody"))

        assert version(kube.write("PUT", f"{CONFIG_MAPS}/a", read)) == version(read)

    def test_a_patch_merges_and_null_removes(self, kube):
        kube.write("POST", CONFIG_MAPS, config_map("a", kept="1", removed="2"))

        patched = kube.write("PATCH", f"{CONFIG_MAPS}/a", {"data": {"removed": None, "added": "3"}})

        assert patched["data"] == {"kept": "1", "added": "3"}

    @pytest.mark.parametrize("method", ["GET", "PUT", "PATCH", "DELETE"])
    def test_an_object_that_is_not_there_is_a_404(self, kube, method):
        body = config_map("a") if method.startswith("P") else None

        assert refusal(kube, method, f"{CONFIG_MAPS}/a", body) == "404"

    def test_nothing_can_be_created_in_a_namespace_that_is_not_there(self, kube):
        assert refusal(kube, "POST", f"{NAMESPACES}/absent/configmaps", config_map("a")) == "404"


class TestState:
    def test_of_two_first_writers_one_wins(self, kube):
        store = StateStore(kube, Clock(), dry_run=False)
        nothing = store.read()

        store.replace(nothing, State(writer="first"))

        with pytest.raises(LeaseError):
            store.replace(nothing, State(writer="second"))
        assert store.read().state == State(writer="first")

    @pytest.mark.parametrize("made_again", [False, True])
    def test_a_writer_whose_config_map_was_deleted_has_lost_it(self, kube, made_again):
        store = StateStore(kube, Clock(), dry_run=False)
        held = store.replace(store.read(), State())

        kube.write("DELETE", f"{NAMESPACES}/gpuscaler/configmaps/state")
        if made_again:
            store.replace(store.read(), State())

        with pytest.raises(LeaseError):
            store.replace(held, State(writer="late"))


class TestWatches:
    def test_a_watch_gives_each_change_after_its_version_in_order(self, kube):
        since = version(kube.write("POST", PODS, unserved_pod("earlier")))
        kube.write("POST", PODS, unserved_pod("a"))
        kube.write("PATCH", f"{PODS}/a", {"metadata": {"labels": {"team": "asr"}}})
        kube.write("DELETE", f"{PODS}/earlier")

        events = changes(kube, "", since, 2)
        events += changes(kube, UNBOUND, version(events[-1]["object"]), 2)

        seen = [(event["type"], event["object"]["metadata"]["name"]) for event in events]
        assert (seen[:2], seen[-1]) == ([("ADDED", "a"), ("MODIFIED", "a")], ("DELETED", "earlier"))

    def test_a_pod_that_stops_matching_the_selector_is_reported_as_deleted(self, kube):
        since = version(kube.write("POST", PODS, unserved_pod("a")))
        kube.write("POST", PODS, gpu_pod("never-matched", nodeName="a"))
        failed = kube.write("PATCH", f"{PODS}/a/status", {"status": {"phase": "Failed"}})

        (event,) = changes(kube, UNBOUND, since, 1)

        assert (event["type"], names([event["object"]])) == ("DELETED", ["a"])
        assert version(event["object"]) == version(failed)

    def test_the_server_ends_a_quiet_watch_without_an_error(self, kube):
        since = version(kube.write("POST", PODS, unserved_pod("a")))

        assert {event["type"] for event in kube.watch(kinds.POD.path(), "", since, 1)} <= {"BOOKMARK"}

    def test_a_watch_from_a_forgotten_version_is_gone(self, kube, backend):
        backend.forget_the_first_version()

        with pytest.raises(RefusedError) as refused:
            changes(kube, "", "1", 1)

        assert refused.value.code == "410"


def gpu_node(name, gpus=1, **spec):
    allocatable = {"cpu": "4", "memory": "16Gi", "pods": "29"} | ({GPU: str(gpus)} if gpus else {})
    return ready_node(name, allocatable, {"pool": "gpu"}) | {"spec": spec}


TAINT = {"key": "dedicated", "value": "ml", "effect": "NoSchedule"}


class TestScheduler:
    @pytest.fixture
    def scheduled(self, kube, backend):
        """Submits a pod, and gives the node that it is bound to, or None if it is marked unschedulable."""

        def scheduled(pod):
            path = f"{PODS}/{kube.write('POST', PODS, pod)['metadata']['name']}"
            backend.until("it is decided", lambda: is_unschedulable(now := kube.get(path)) or node_of(now))
            return node_of(kube.get(path))

        return scheduled

    def test_a_pod_is_unschedulable_until_a_node_advertises_its_gpu(self, kube, backend, scheduled):
        kube.write("POST", kinds.NODE.path(), gpu_node("a", gpus=0))

        assert scheduled(gpu_pod("asr")) is None
        assert parse_pod(kube.get(f"{PODS}/asr")).unschedulable

        kube.write(
            "PATCH", f"{kinds.NODE.path()}/a/status", {"status": {"capacity": {GPU: "1"}, "allocatable": {GPU: "1"}}}
        )

        assert backend.until("it is bound", lambda: node_of(kube.get(f"{PODS}/asr"))) == "a"
        assert not is_unschedulable(kube.get(f"{PODS}/asr"))
        assert kube.items(kinds.POD.path(), UNBOUND) == []

    def test_a_gpu_is_taken_until_its_pod_finishes(self, kube, backend, scheduled):
        kube.write("POST", kinds.NODE.path(), gpu_node("a"))
        kube.write("POST", PODS, gpu_pod("first"))
        backend.until("the first is bound", lambda: node_of(kube.get(f"{PODS}/first")))

        assert scheduled(gpu_pod("second")) is None

        kube.write("PATCH", f"{PODS}/first/status", {"status": {"phase": "Succeeded"}})

        assert backend.until("the second is bound", lambda: node_of(kube.get(f"{PODS}/second"))) == "a"

    @pytest.mark.parametrize(
        ("node", "refused", "accepted"),
        [
            pytest.param({}, {"gpus": 2}, {}, id="too few GPUs"),
            pytest.param({}, {"nodeSelector": {"pool": "cpu"}}, {"nodeSelector": {"pool": "gpu"}}, id="selector"),
            pytest.param({"taints": [TAINT]}, {}, {"tolerations": [TAINT]}, id="taint"),
            pytest.param({"unschedulable": True}, {}, {"tolerations": [{"operator": "Exists"}]}, id="cordon"),
        ],
    )
    def test_a_node_takes_only_a_pod_that_suits_it(self, kube, backend, scheduled, node, refused, accepted):
        kube.write("POST", kinds.NODE.path(), gpu_node("a", **node))
        kube.write("POST", PODS, gpu_pod("accepted", **accepted))
        backend.until("it is bound", lambda: node_of(kube.get(f"{PODS}/accepted")))
        kube.write("PATCH", f"{PODS}/accepted/status", {"status": {"phase": "Succeeded"}})

        assert scheduled(gpu_pod("refused", **refused)) is None

    def test_a_gated_pod_is_not_marked_unschedulable(self, kube, scheduled):
        kube.write("POST", PODS, gpu_pod("gated", schedulingGates=[{"name": "example.com/quota"}]))

        assert scheduled(gpu_pod("later")) is None
        assert not is_unschedulable(kube.get(f"{PODS}/gated"))


def node_of(pod):
    return pod["spec"].get("nodeName")


class TestEvictions:
    @pytest.fixture
    def web(self, kube):
        kube.write("POST", PODS, gpu_pod("", nodeName="a") | {"metadata": {"name": "web", "labels": {"app": "web"}}})
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        return parse_pod(kube.write("PATCH", f"{PODS}/web/status", {"status": status}))

    def allow(self, kube, count):
        spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
        kube.write("POST", PDBS, {"metadata": {"name": "web"}, "spec": spec})
        status = {"observedGeneration": 1, "disruptionsAllowed": count}
        kube.write("PATCH", f"{PDBS}/web/status", {"status": status})

    def test_an_evicted_pod_stays_for_its_grace_period_and_spends_its_budget(self, kube, web):
        self.allow(kube, 2)

        node_writes.evict(kube, web)

        assert parse_pod(kube.get(f"{PODS}/web")).deleting
        assert kube.get(f"{PDBS}/web")["status"]["disruptionsAllowed"] == 1

    def test_a_budget_with_no_room_refuses_with_429(self, kube, web):
        self.allow(kube, 0)

        with pytest.raises(RefusedError) as refused:
            node_writes.evict(kube, web)

        assert refused.value.code == "429"
        assert parse_pod(kube.get(f"{PODS}/web")) == web

    def test_a_pod_that_is_leaving_already_needs_no_room_in_its_budget(self, kube, web):
        self.allow(kube, 1)
        node_writes.evict(kube, web)
        leaving = kube.get(f"{PODS}/web")

        node_writes.evict(kube, web)

        assert kube.get(f"{PODS}/web") == leaving

    def test_a_successor_of_the_same_name_is_not_evicted(self, kube, web):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web"}}
        earlier = {"deleteOptions": {"preconditions": {"uid": "earlier"}}}

        assert refusal(kube, "POST", f"{PODS}/web/eviction", eviction | earlier) == "409"
        node_writes.evict(kube, replace(web, uid="earlier"))

        assert not parse_pod(kube.get(f"{PODS}/web")).deleting


class TestNodes:
    def test_a_taint_patch_from_a_stale_version_cannot_drop_a_newer_taint(self, kube):
        read = kube.write("POST", kinds.NODE.path(), gpu_node("a"))
        kube.write("PATCH", f"{kinds.NODE.path()}/a", {"spec": {"taints": [TAINT]}})
        stale = {"metadata": {"resourceVersion": version(read)}, "spec": {"taints": [TAINT | {"key": "ours"}]}}

        assert refusal(kube, "PATCH", f"{kinds.NODE.path()}/a", stale) == "409"
        assert kube.get(f"{kinds.NODE.path()}/a")["spec"]["taints"] == [TAINT]

    def test_a_taint_and_its_annotation_come_and_go_beside_other_taints(self, kube):
        kube.write("POST", kinds.NODE.path(), gpu_node("a", taints=[TAINT]))

        node_writes.set_taints(kube, "a", {"ours": "ml"}, {"since": "noon"})
        tainted = kube.get(f"{kinds.NODE.path()}/a")
        node_writes.set_taints(kube, "a", {"ours": None}, {"since": None})
        lifted = kube.get(f"{kinds.NODE.path()}/a")

        assert tainted["spec"]["taints"] == [TAINT, TAINT | {"key": "ours"}]
        assert tainted["metadata"]["annotations"] == {"since": "noon"}
        assert lifted["spec"]["taints"] == [TAINT]
        assert not lifted["metadata"].get("annotations")

    def test_a_deleted_node_is_gone_at_once_and_can_be_deleted_again(self, kube):
        kube.write("POST", kinds.NODE.path(), gpu_node("a"))

        node_writes.delete_node(kube, "a")
        assert kube.get(f"{kinds.NODE.path()}/a") is None
        node_writes.delete_node(kube, "a")


@pytest.mark.parametrize(("kind", "name"), [("Pod", "default/asr"), ("Node", "ip-10-0-1-7.ec2.internal")])
def test_an_event_is_stored_against_its_subject(kube, backend, kind, name):
    notice = KubeEvent(
        kind=kind, name=name, uid="subject", reason="Blocked", message="why", warning=True, dedupe_key="key"
    )

    post_events(Clients(Settings(), kube, Aws(), backend.clock), [notice], {}, lambda: True)

    (event,) = [each for each in kube.items(f"{NAMESPACES}/default/events") if each["reason"] == "Blocked"]
    assert (event["involvedObject"]["kind"], event["involvedObject"]["uid"]) == (kind, "subject")
    assert (event["type"], event["message"]) == ("Warning", "why")
