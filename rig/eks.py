"""A model of how EKS lets a role in: DescribeCluster's answer, and the API server's token webhook, on loopback.

EKS hands a token's presigned URL to STS. This checks the signature itself, and never calls that URL.
"""

import base64
import hmac
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from rig.account import CLUSTER, REGION
from rig.cluster import Json
from rig.processes import LOOPBACK

ACCESS_ENTRIES = {
    "gpuscaler:watch": ["gpuscaler:watch"],
    "gpuscaler:reconcile": ["gpuscaler:reconcile"],
    "gpuscaler:run": ["gpuscaler:watch", "gpuscaler:reconcile"],
}
"""By role, its Kubernetes groups."""

_SECRET_KEY = "testing"
_PREFIX = "k8s-aws-v1."
_HEADER = "x-k8s-aws-id"
_LIFE = timedelta(minutes=15)
_MAX_BYTES = 4096


def access_key_of(role: str) -> str:
    return role.replace(":", "").upper()


def token_of(role: str, cluster: str = CLUSTER) -> str:
    """Make a token as `aws eks get-token` does."""
    url = f"https://{LOOPBACK}/?Action=GetCallerIdentity&Version=2011-06-15"
    request = AWSRequest("GET", url, {_HEADER: cluster})
    SigV4QueryAuth(Credentials(access_key_of(role), _SECRET_KEY), "sts", REGION, expires=60).add_auth(request)
    return _PREFIX + base64.urlsafe_b64encode(str(request.url).encode()).decode().rstrip("=")


def role_behind(token: str) -> str | None:
    """Return the token's role, or None unless the token is a fresh GetCallerIdentity that a known role signed for this
    cluster.
    """
    if not token.startswith(_PREFIX) or "=" in token or len(token) > _MAX_BYTES:
        return None
    try:
        url = urlsplit(base64.urlsafe_b64decode(token.removeprefix(_PREFIX) + "==").decode())
        query = dict(parse_qsl(url.query))
        signature = query.pop("X-Amz-Signature")
        key, _, scope = query["X-Amz-Credential"].partition("/")
        is_sound = (
            (url.path, query["Action"], query["X-Amz-SignedHeaders"]) == ("/", "GetCallerIdentity", f"host;{_HEADER}")
            and scope.endswith("/sts/aws4_request")
            and 0 <= int(query["X-Amz-Expires"]) <= _LIFE.total_seconds()
            and datetime.now(UTC) - datetime.fromisoformat(query["X-Amz-Date"]) < _LIFE
            and signature == _signature(url.netloc, query, scope)
        )
    except (KeyError, ValueError):
        return None
    return next((role for role in ACCESS_ENTRIES if is_sound and access_key_of(role) == key), None)


def _signature(host: str, query: dict[str, str], scope: str) -> str:
    """Compute Signature Version 4.

    The cluster's name is in no URL, so only a token signed for this one comes out the same.
    """
    canonical = (
        *("GET", "/", urlencode(sorted(query.items()), quote_via=quote)),
        *(f"host:{host}", f"{_HEADER}:{CLUSTER}", "", query["X-Amz-SignedHeaders"], sha256().hexdigest()),
    )
    signed = ("AWS4-HMAC-SHA256", query["X-Amz-Date"], scope, sha256("\n".join(canonical).encode()).hexdigest())
    key = f"AWS4{_SECRET_KEY}".encode()
    for step in (*scope.split("/"), "\n".join(signed)):
        key = hmac.digest(key, step.encode(), "sha256")
    return key.hex()


@contextmanager
def eks_service(api_server: str, authority: Path) -> Iterator[str]:
    """Serve the model of EKS, and yield its address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if self.path != f"/clusters/{CLUSTER}":
                return self._reply(404, {"message": f"nothing is at {self.path}"})
            trusted = {"data": base64.b64encode(authority.read_bytes()).decode()}
            return self._reply(200, {"cluster": {"endpoint": api_server, "certificateAuthority": trusted}})

        def do_POST(self) -> None:
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            role = role_behind(review.pop("spec")["token"])
            user = {"user": {"username": role, "groups": ACCESS_ENTRIES[role]}} if role else {}
            self._reply(200, review | {"status": {"authenticated": bool(role), **user}})

        def log_message(self, format: str, *args: object) -> None:
            pass

        def _reply(self, status: int, body: Json) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()
