"""etcd, kube-apiserver and kube-scheduler on free loopback ports. No container ever runs; see rig/kubelet.py."""

import base64
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import urllib3

from rig import eks
from rig.cluster import Cluster, Json
from rig.processes import LOOPBACK, Process, free_ports

_INSTALLED = Path(__file__).parents[1] / ".tools" / "control-plane" / "bin"


class NoControlPlaneError(Exception):
    pass


def find_binaries() -> Path:
    folder = Path(os.environ.get("GPUSCALER_CONTROL_PLANE") or _INSTALLED).absolute()
    for program in ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager"):
        if not os.access(folder / program, os.X_OK):
            raise NoControlPlaneError(f"NO CONTROL PLANE: {folder} does not hold {program}; run `make control-plane`")
    return folder


@dataclass(frozen=True)
class ControlPlane:
    server: str
    authority: Path
    token: str
    """The administrator's token."""
    eks_endpoint: str
    etcd: str
    api_server: Process | None = None

    def connect(self) -> Cluster:
        return Cluster(self.server, self.authority, self.token)

    def token_of(self, role: str) -> str:
        """Return an EKS token for a role that may do only what RBAC grants to its groups."""
        return eks.token_of(role)

    def environment_of(self, role: str) -> dict[str, str]:
        """Return the variables that let a function find this cluster and sign its own tokens, as it does on EKS."""
        return {"AWS_ENDPOINT_URL_EKS": self.eks_endpoint, "AWS_ACCESS_KEY_ID": eks.access_key_of(role)}

    def kubeconfig(self, user: Json | None = None, authority: bytes | None = None) -> str:
        """Return a self-contained kubeconfig: the administrator's, unless told otherwise."""
        trusted = base64.b64encode(authority or self.authority.read_bytes()).decode()
        return _kubeconfig(
            {"server": self.server, "certificate-authority-data": trusted}, user or {"token": self.token}
        )


def _kubeconfig(cluster: Json, user: Json) -> str:
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "rig",
        "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}],
        "clusters": [{"name": "rig", "cluster": cluster}],
        "users": [{"name": "rig", "user": user}],
    }
    return json.dumps(config)


@contextmanager
def control_plane(
    binaries: Path, folder: Path, *, controllers: bool = False, gates: str = ""
) -> Iterator[ControlPlane]:
    """Run a control plane. With `controllers`, DaemonSets, ReplicaSets and disruption budgets work too.

    `gates` are the API server's feature gates.
    """
    client_port, peer_port, api_port = free_ports(3)
    etcd, peer = f"http://{LOOPBACK}:{client_port}", f"http://{LOOPBACK}:{peer_port}"
    server, authority = f"https://{LOOPBACK}:{api_port}", folder / "apiserver.crt"

    with ExitStack() as running:
        webhook = running.enter_context(eks.eks_service(server, authority))
        plane = ControlPlane(server, authority, secrets.token_hex(16), webhook, etcd)
        (folder / "tokens.csv").write_text(f"{plane.token},admin,admin,system:masters\n")
        (folder / "webhook.kubeconfig").write_text(_kubeconfig({"server": webhook}, {}))

        def start(program: str, *flags: str) -> Process:
            return running.enter_context(Process([binaries / program, *flags], folder / f"{program}.log", {}))

        store = start(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        store.wait_until("etcd has a past", lambda: _next_revision(etcd) > 2)
        api_server = start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--cert-dir={folder}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={api_port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--token-auth-file={folder / 'tokens.csv'}",
            f"--authentication-token-webhook-config-file={folder / 'webhook.kubeconfig'}",
            "--authentication-token-webhook-version=v1",
            "--authorization-mode=RBAC",
            f"--feature-gates={gates}",
            f"--service-account-issuer={plane.server}",
            f"--service-account-key-file={folder / 'apiserver.key'}",
            f"--service-account-signing-key-file={folder / 'apiserver.key'}",
            # Each of these leaves work that only a controller finishes.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
        )
        api_server.wait_until("the API server is ready", lambda: plane.connect().is_ready())

        (folder / "kubeconfig").write_text(plane.kubeconfig())
        as_client = (f"--kubeconfig={folder / 'kubeconfig'}", "--leader-elect=false", "--secure-port=0")
        start("kube-scheduler", *as_client)
        if controllers:
            start("kube-controller-manager", *as_client, f"--flex-volume-plugin-dir={folder / 'plugins'}")
        yield replace(plane, api_server=api_server)


def _next_revision(etcd: str) -> int:
    """Write a key to etcd.

    An API server that starts after this has no memory of version 1, and answers 410 Gone for it.
    """
    key = base64.b64encode(b"rig").decode()
    try:
        reply = urllib3.request("POST", f"{etcd}/v3/kv/put", json={"key": key}, retries=False, timeout=10)
    except urllib3.exceptions.HTTPError:
        return 0
    return int(reply.json()["header"]["revision"]) if reply.status == 200 else 0
