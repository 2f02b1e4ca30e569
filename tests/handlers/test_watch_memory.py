"""The watch with its real transport, against a server on loopback that serves large pods."""

import gzip
import json
import threading
import tracemalloc
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from gpuscaler.errors import UnavailableError
from gpuscaler.handlers.watch_filters import watchers
from gpuscaler.kube import kinds
from gpuscaler.kube.bounded_transport import BoundedTransport
from gpuscaler.kube.client import KubeClient
from gpuscaler.kube.kubeconfig import trusting
from gpuscaler.kube.transport import Endpoint, Identity
from tests.builders import World, group, pod

KB, MB = 1000, 1000 * 1000
UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}


def encoded(number, size):
    """An unschedulable pod whose size is in an affinity of its own, with its fields in the API server's order."""
    term = {"matchExpressions": [{"key": "host", "operator": "In", "values": [f"{number:0{size}}"]}]}
    affinity = {
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}
    }
    metadata = {"name": f"p{number}", "namespace": "ml", "uid": f"u{number}", "resourceVersion": str(number + 2)}
    spec = pod("any")["spec"] | {"affinity": affinity}
    return json.dumps({"metadata": metadata, "spec": spec, "status": UNSCHEDULABLE}).encode()


@pytest.fixture
def served():
    state = SimpleNamespace(listed=[], streamed=[], queries=[], sent=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.queries.append(query := dict(parse_qsl(urlsplit(self.path).query)))
            self.send_response(200)
            with suppress(ConnectionError):
                self.watch(int(query["resourceVersion"])) if "watch" in query else self.page(query)

        def watch(self, version):
            self.end_headers()
            for item in state.streamed[version - 1 :]:
                self.wfile.writelines((b'{"type":"ADDED","object":', item, b"}\n"))

        def page(self, query):
            start = int(query.get("continue", 0))
            end = start + int(query["limit"])
            metadata = json.dumps({"resourceVersion": "1", "continue": str(end) if end < len(state.listed) else ""})
            self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            with gzip.GzipFile(fileobj=self.wfile, mode="wb", compresslevel=1) as body:
                body.write(f'{{"kind":"PodList","metadata":{metadata},"items":['.encode())
                for index, item in enumerate(state.listed[start:end]):
                    body.writelines((b"," * bool(index), item))
                body.write(b"]}")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, World(group("t4")).simulated() as sim:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        identity = Identity(trusting(b""))
        transport = BoundedTransport(Endpoint(f"http://127.0.0.1:{server.server_port}", lambda _: identity))
        state.kube, state.clock = KubeClient(transport, sim.timeline), sim.timeline
        state.watcher = watchers(replace(sim.clients, kube=state.kube), SimpleNamespace(send=state.sent.append))[0]
        yield state
        server.shutdown()


@pytest.mark.parametrize("where", ["listed", "streamed"])
@pytest.mark.parametrize(
    ("sizes", "announced"),
    [
        ([100 * KB] * 300, 300),
        ([KB] * 200 + [900 * KB] * 20 + [KB] * 200, 420),
        ([20 * MB, KB, 20 * MB, 2 * MB, KB], 2),
    ],
    ids=["many large", "large among small", "enormous"],
)
def test_memory_does_not_grow_with_the_pods_and_an_enormous_one_hides_no_other(served, where, sizes, announced):
    getattr(served, where).extend(encoded(number, size) for number, size in enumerate(sizes))

    tracemalloc.start()
    try:
        pauses = []
        for _ in range(4):
            pauses.append(served.watcher.step(1))
            served.clock.sleep(0.6)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    served.clock.sleep(1)
    served.watcher.step(1)

    assert (sum(json.loads(message)["count"] for message in served.sent), pauses) == (announced, [0] * 4)
    assert peak < 12 * MB


def test_the_stream_goes_on_after_an_enormous_pod_and_not_before_it(served):
    served.streamed.append(encoded(0, 2 * MB))
    for _ in range(3):
        served.watcher.step(1)

    assert [query.get("resourceVersion") for query in served.queries] == [None, "1", "2"]


def test_pages_grow_again_after_an_enormous_pod(served):
    served.listed.extend(encoded(number, KB if number else 2 * MB) for number in range(1000))

    names = [item["metadata"]["name"] for item in served.kube.items(kinds.POD.path())]

    assert names == [f"p{number}" for number in range(1000)]
    assert len(served.queries) < 20


def test_an_enormous_reply_that_names_no_object_is_an_error_and_not_a_shorter_list(served):
    served.listed.append(b"<html>" * MB)

    with pytest.raises(UnavailableError, match="is not one object"):
        served.kube.items(kinds.POD.path())
