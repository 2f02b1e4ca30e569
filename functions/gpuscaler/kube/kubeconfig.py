"""Turn a kubeconfig into an endpoint. No error from here quotes the file, which holds secrets."""

import base64
import json
import os
import re
import ssl
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from gpuscaler.clock import Clock
from gpuscaler.errors import InputError, UnavailableError
from gpuscaler.kube.transport import Endpoint, Identity
from gpuscaler.log import logger
from gpuscaler.parsing.documents import document
from gpuscaler.parsing.fields import Json, get_bool, get_map, get_maps, get_required, get_str, get_strs, get_time
from gpuscaler.parsing.text import decode
from gpuscaler.parsing.urls import is_http_url

MAX_BYTES = 8 * 2**20
_PLUGIN_SECONDS = 60
_UNSUPPORTED = ("auth-provider", "username", "as")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True, repr=False)
class _Entry:
    fields: Json
    folder: Path | None
    """The folder of the file that holds the entry. A kubeconfig with no folder may name no file and run no program."""

    def content(self, key: str) -> bytes:
        """Return a field's bytes, from `KEY-data` or from the file that `KEY` names."""
        if data := get_str(self.fields, f"{key}-data"):
            try:
                return base64.b64decode(data)
            except ValueError:
                raise InputError(f"{key}-data is not base64") from None
        if not (name := get_str(self.fields, key)):
            return b""
        if self.folder is None:
            raise InputError(f"{key} names a file; a kubeconfig in a secret must hold the data itself")
        try:
            return (self.folder / name).read_bytes()
        except (OSError, ValueError) as error:
            cause, inline = getattr(error, "strerror", "not a path"), "token" if key == "tokenFile" else f"{key}-data"
            raise InputError(
                f"the file that {key} names cannot be read ({cause}); the content itself goes under {inline}"
            ) from None


def from_environment(clock: Clock) -> Endpoint:
    """Return the endpoint of KUBECONFIG's current context. As in kubectl, the first file to define a name wins."""
    names = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
    # Path.exists raises an error that quotes a name which is too long.
    paths = [Path(name) for name in names.split(os.pathsep) if os.path.exists(name)]  # noqa: PTH110
    if not paths and not re.fullmatch(r"[^\r\n{]{1,255}", names):
        raise UnavailableError("KUBECONFIG names no file; it should hold a kubeconfig's path, not its content")
    try:
        if not paths:
            raise InputError("there is no such file")
        return _endpoint([(document(decode(path.read_bytes(), MAX_BYTES)), path.parent) for path in paths], clock)
    except (InputError, OSError) as error:
        raise UnavailableError(f"the kubeconfig {names} cannot be used: {error}") from None


def from_secret(name: str, data: bytes, clock: Clock) -> Endpoint:
    """Return the endpoint of a kubeconfig from Secrets Manager, which may name no file and run no program."""
    try:
        return _endpoint([(document(decode(data, MAX_BYTES)), None)], clock)
    except InputError as error:
        raise UnavailableError(f"the kubeconfig in the secret {name} cannot be used: {error}") from None


def trusting(authority: bytes) -> ssl.SSLContext:
    """Return a TLS context that trusts this certificate authority, or the system's if it is empty."""
    # Not ssl.create_default_context: from Python 3.13 on, its strict mode rejects the CA of older clusters.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if authority:
            tls.load_verify_locations(cadata=authority.decode())
        else:
            tls.load_default_certs()
    except (ssl.SSLError, ValueError, TypeError):
        raise InputError("the certificate authority is not a PEM certificate") from None
    return tls


def _endpoint(files: Sequence[tuple[Json, Path | None]], clock: Clock) -> Endpoint:
    def find(kind: str, name: str) -> _Entry:
        for config, folder in files:
            for entry in get_maps(config, f"{kind}s"):
                if get_str(entry, "name") == name:
                    return _Entry(get_map(entry, kind), folder)
        raise InputError(f"none of its {kind}s has the name that its current-context refers to")

    current = next(filter(None, (get_str(config, "current-context") for config, _ in files)), None)
    if not current:
        raise InputError("it has no current-context")
    context = find("context", current).fields
    cluster = find("cluster", get_required(context, "cluster"))
    user = find("user", get_str(context, "user")) if get_str(context, "user") else _Entry({}, None)
    server = get_required(cluster.fields, "server")
    if "@" in server or "?" in server:
        raise InputError("its server's address holds a password or a query; give credentials under users instead")
    if not is_http_url(server):
        raise InputError("its server is not a valid https:// address")
    host = urlsplit(server).hostname or ""
    if not server.startswith("https://") and not (server.startswith("http://") and host in _LOOPBACK):
        raise InputError("its server must be an https:// address")
    for key in _UNSUPPORTED:
        if user.fields.get(key):
            raise InputError(f"{key} is not supported; use a token, a client certificate or an exec plugin")
    login = _Login(cluster, user, clock)
    login.identify(False)
    usual_proxy = "" if host in _LOOPBACK or proxy_bypass(host) else getproxies().get("https", "")
    if (proxy := get_str(cluster.fields, "proxy-url", usual_proxy)) and not is_http_url(proxy):
        raise InputError(
            "its proxy-url, or HTTPS_PROXY, is not a valid http(s):// address; percent-encode any password"
        )
    return Endpoint(server, login.identify, get_str(cluster.fields, "tls-server-name"), proxy)


class _Login:
    def __init__(self, cluster: _Entry, user: _Entry, clock: Clock) -> None:
        self._cluster, self._user, self._clock = cluster, user, clock
        self._identity: Identity | None = None
        self._expires: datetime | None = None

    def identify(self, refused: bool) -> Identity:
        expired = self._expires is not None and self._clock.now() > self._expires - timedelta(seconds=30)
        if self._identity is None or refused or expired:
            try:
                self._identity = self._log_in()
            except InputError as error:
                if self._identity is None:
                    raise
                raise UnavailableError(f"the kubeconfig's login could not be renewed: {error}") from None
        return self._identity

    def _log_in(self) -> Identity:
        token = get_str(self._user.fields, "token") or self._user.content("tokenFile").decode(errors="replace")
        certificate, key = self._user.content("client-certificate"), self._user.content("client-key")
        if plugin := get_map(self._user.fields, "exec"):
            status = self._run(plugin)
            token, self._expires = get_str(status, "token"), get_time(status, "expirationTimestamp")
            certificate = get_str(status, "clientCertificateData").encode() or certificate
            key = get_str(status, "clientKeyData").encode() or key
        if not (token.strip().isascii() and token.strip().isprintable()):
            raise InputError("the token holds characters that a header cannot carry")
        return Identity(self._tls(certificate, key), token.strip())

    def _tls(self, certificate: bytes, key: bytes) -> ssl.SSLContext:
        tls = trusting(self._cluster.content("certificate-authority"))
        if get_bool(self._cluster.fields, "insecure-skip-tls-verify"):
            if self._cluster.folder is None:
                raise InputError("insecure-skip-tls-verify is refused; give certificate-authority-data")
            logger.warning("the kubeconfig sets insecure-skip-tls-verify, so the API server is not verified")
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        if certificate:
            with tempfile.TemporaryDirectory() as folder:
                pair = Path(folder, "client.pem")
                pair.write_bytes(certificate + b"\n" + key)
                try:
                    tls.load_cert_chain(pair, password="")
                except ssl.SSLError:
                    raise InputError("the client certificate and key are not a matching PEM pair") from None
        return tls

    def _run(self, plugin: Json) -> Json:
        if self._user.folder is None:
            raise InputError("a kubeconfig in a secret cannot run an exec plugin; give a token or a certificate")
        command = get_required(plugin, "command")
        # A whole command line given as `command` may hold a token.
        subject = f"its exec plugin {command}" if re.fullmatch(r"[\w./\\-]{1,100}", command) else "its exec plugin"
        request: dict[str, object] = {"interactive": False}
        if get_bool(plugin, "provideClusterInfo"):
            authority = base64.b64encode(self._cluster.content("certificate-authority")).decode()
            request["cluster"] = {"server": self._cluster.fields["server"], "certificate-authority-data": authority}
        info = {"apiVersion": get_str(plugin, "apiVersion"), "kind": "ExecCredential", "spec": request}
        variables = {get_required(variable, "name"): get_str(variable, "value") for variable in get_maps(plugin, "env")}
        try:
            done = subprocess.run(
                [
                    str(self._user.folder.absolute() / command) if os.sep in command else command,
                    *get_strs(plugin, "args"),
                ],
                env=os.environ | variables | {"KUBERNETES_EXEC_INFO": json.dumps(info)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PLUGIN_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"{subject} gave no answer in {_PLUGIN_SECONDS} s") from None
        except OSError as error:
            raise InputError(f"{subject} could not be run: {error.strerror}") from None
        except ValueError:
            raise InputError(f"{subject} has a character in its args or env that no program can be given") from None
        if done.returncode:
            raise InputError(f"{subject} failed with exit status {done.returncode}; kubectl version shows its output")
        try:
            status = get_map(document(decode(done.stdout, MAX_BYTES)), "status")
        except InputError:
            status = {}
        if not status:
            raise InputError(f"{subject} printed no ExecCredential")
        return status
