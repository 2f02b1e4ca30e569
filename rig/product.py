"""gpuscaler from the outside: another process, told of the rig by its environment and seen only in what it writes."""

import json
import os
import secrets
import sys
from datetime import UTC, datetime
from pathlib import Path

from rig.account import Account
from rig.cluster import NAMESPACES, PODS, Cluster, gpu_pod
from rig.processes import Process

GPUSCALER = Path(sys.executable).with_name("gpuscaler")


def environment(account: Account, kubeconfig: str, folder: Path) -> dict[str, str]:
    """Return gpuscaler's whole environment.

    Nothing else is inherited, so the developer's own cluster, account and proxy are out of reach.
    """
    (folder / "user.kubeconfig").write_text(kubeconfig)
    return account.environment() | {
        "KUBECONFIG": str(folder / "user.kubeconfig"),
        "HOME": str(folder),
        "PATH": os.defpath,
    }


def last_reconcile(cluster: Cluster) -> datetime:
    """Return when the last reconcile that ran to its end began."""
    stored = cluster.items(f"{NAMESPACES}/gpuscaler/configmaps?fieldSelector=metadata.name=state")
    finished = json.loads(stored[0]["data"]["state.json"]).get("finished") if stored else None
    return datetime.fromisoformat(finished["began"]) if finished else datetime.min.replace(tzinfo=UTC)


def reconcile_again(cluster: Cluster, scaler: Process) -> None:
    """Wake a running gpuscaler with a pod that no group could hold, and wait for a whole reconcile."""
    rung, name = datetime.now(UTC), f"too-big-{secrets.token_hex(4)}"
    cluster.create(PODS, gpu_pod(name, gpus=64))
    scaler.wait_until("another reconcile has finished", lambda: last_reconcile(cluster) > rung)
    cluster.delete(f"{PODS}/{name}")
