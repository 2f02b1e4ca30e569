"""Unwraps base64, gzip and MIME, and gives each part of the user data to the reader of its format."""

import base64
import email
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from gpuscaler.aws.user_data import bottlerocket
from gpuscaler.aws.user_data.kubelet_flags import Draft
from gpuscaler.aws.user_data.nodeadm import read_kubelet_config, read_node_configs
from gpuscaler.aws.user_data.shell import Script
from gpuscaler.errors import InputError
from gpuscaler.model.bootstrap import NodeBootstrap
from gpuscaler.parsing.documents import document
from gpuscaler.parsing.fields import get_maps, get_str
from gpuscaler.parsing.text import decode

MAX_BYTES = 256 * 1024
"""The limit on unpacked user data. EC2 stores at most 16 KiB, which may be compressed."""
_MAX_DEPTH = 5
_MIME = re.compile(r"(content-type|mime-version):", re.IGNORECASE)
_TOML = re.compile(r"^[ \t]*\[?\"?settings\"?[.\]]", re.MULTILINE)


def parse_user_data(encoded: str) -> NodeBootstrap:
    draft = Draft()
    try:
        contents = list(_unwrapped(_from_base64(encoded), 0, [MAX_BYTES])) if encoded else []
    except InputError as error:
        return NodeBootstrap(unreadable=True, warnings=(f"its user data cannot be read: {error}",))
    script, node_configs = Script(draft), []
    try:
        for content in contents:
            if content.startswith("#!"):
                script.read(content)
            elif content.startswith("#cloud-config"):
                _read_cloud_config(content, script, draft)
            elif "NodeConfig" in content:
                node_configs.append(content)
            elif _TOML.search(content):
                bottlerocket.read_settings(content, draft)
            else:
                script.read(content)
        read_node_configs(node_configs, draft)
    except InputError:
        # The parser's own message could quote the user data.
        return NodeBootstrap(
            unreadable=True,
            warnings=("its user data cannot be read: it is not valid YAML, TOML or shell of the expected form",),
        )
    if contents and not draft.image and not draft.labels and not draft.taints:
        draft.warnings.append("its user data is not for nodeadm, bootstrap.sh or Bottlerocket")
    return draft.bootstrap()


def _from_base64(encoded: str) -> bytes:
    if len(encoded) > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES // 1024} KiB")
    try:
        return base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        raise InputError("it is not base64") from None


def _unwrapped(data: bytes, depth: int, budget: list[int]) -> Iterator[str]:
    content = decode(data, MAX_BYTES).lstrip()
    if not _MIME.match(content):
        budget[0] -= len(content)
        if budget[0] < 0:
            raise InputError(f"it is larger than the limit of {MAX_BYTES // 1024} KiB")
        yield from filter(None, [content])
        return
    try:
        leaves = [part.get_payload(decode=True) for part in email.message_from_string(content).walk()]
    except (RecursionError, ValueError):
        depth = _MAX_DEPTH
    if depth >= _MAX_DEPTH:
        raise InputError("its MIME parts are damaged or nested too deeply")
    for leaf in leaves:
        if isinstance(leaf, bytes):
            yield from _unwrapped(leaf, depth + 1, budget)


def _read_cloud_config(content: str, script: Script, draft: Draft) -> None:
    config = document(content)
    for file in get_maps(config, "write_files"):
        body = get_str(file, "content")
        if "64" in get_str(file, "encoding"):
            with suppress(InputError):
                body = decode(_from_base64(body), MAX_BYTES // 8)
        if get_str(file, "path").endswith("kubelet.env"):
            script.read_eksctl_environment(body)
        elif get_str(file, "path").endswith(("kubelet-extra.json", "eksctl/kubelet.yaml")):
            read_kubelet_config(document(body), draft)
        elif body.startswith("#!") and "eksctl" not in get_str(file, "path"):
            script.read(body)
    commands = config.get("runcmd")
    for command in commands if isinstance(commands, list) else ():
        script.read(shlex.join(map(str, command)) if isinstance(command, list) else str(command))
