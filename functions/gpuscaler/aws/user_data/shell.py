"""Reads shell scripts that call bootstrap.sh. Plain variables are expanded, and a command's output is unknown."""

import re
import shlex
from itertools import dropwhile, groupby, pairwise

from gpuscaler.aws.user_data.kubelet_flags import UNKNOWN, Draft
from gpuscaler.aws.user_data.nodeadm import read_node_configs
from gpuscaler.errors import InputError
from gpuscaler.model.bootstrap import Image

_LONGEST_LINE = 16 * 1024
_KUBELET_DEFAULT_PODS = 110
_COMMAND = re.compile(r"\$\([^()]{0,2000}\)|`[^`]{0,2000}`")
_VARIABLE = re.compile(r"\$\{(\w+)(?:\[[@*]\]|:?-([^{}]{0,2000}))?\}|\$(\w+)")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_DECLARING = ("export", "readonly", "declare", "local", "then", "else", "do")
_HERE_DOCUMENT = re.compile(r"(?<!<)<<(?!<)-? ?['\"]?(\w+)")
_HUGE_PAGES = re.compile(r"vm\.nr_hugepages ?= ?([0-9]+)")
_OTHER_OPTIONS = ("--b64-cluster-ca", "--apiserver-endpoint", "--dns-cluster-ip", "--service-ipv4-cidr", "--cluster-id")
_EKSCTL = {"NODE_LABELS": "--node-labels", "NODE_TAINTS": "--register-with-taints", "MAX_PODS": "--max-pods"}


class Script:
    """Reads shell scripts, keeping their variables from one part of the user data to the next."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._variables: dict[str, str] = {}

    def read(self, script: str) -> None:
        lines = iter(script.replace("\r\n", "\n").replace("\\\n", "").split("\n"))
        pending = ""
        for line in lines:
            pending = f"{pending} {line}"[:_LONGEST_LINE]
            try:
                words = _words(self._expanded(pending))
            except ValueError:  # A quoted string continues on the next line.
                if len(pending) < _LONGEST_LINE // 4:
                    continue
                words = []
            for ends, command in groupby(words, lambda word: bool(word) and not word.strip(";&|")):
                if not ends:
                    self._command(list(command))
            if words and (here := _HERE_DOCUMENT.search(pending)):
                body = []
                while (inner := next(lines, here[1])).strip() != here[1]:
                    body.append(inner)
                self._here_document("\n".join(body))
            pending = ""
        if "bootstrap.sh" in pending:
            raise InputError("a quotation in its script is not closed")

    def read_eksctl_environment(self, content: str) -> None:
        for name, _, value in (line.partition("=") for line in content.splitlines()):
            if name in _EKSCTL:
                self._draft.take_flags([_EKSCTL[name], value])
                self._draft.image = self._draft.image or Image.AL2

    def _here_document(self, body: str) -> None:
        if "kind: NodeConfig" in body:
            # YAML cannot hold the usual placeholder, and no valid label can hold this one.
            read_node_configs([self._expanded(body).replace(UNKNOWN, "$")], self._draft)
        else:
            for line in map(str.strip, body.splitlines()):
                if line.startswith(("export ", "KUBELET_EXTRA_ARGS=", "vm.nr_hugepages")) and "<<" not in line:
                    self.read(line)

    def _expanded(self, text: str) -> str:
        for _ in range(4):
            text = _COMMAND.sub(UNKNOWN, text)
        budget = 4 * _LONGEST_LINE

        def value(found: re.Match[str]) -> str:
            nonlocal budget
            known = self._variables.get(found[1] or found[3], UNKNOWN if found[2] is None else found[2])
            budget -= len(known)
            return known if budget > 0 else UNKNOWN

        return _VARIABLE.sub(value, text)

    def _command(self, words: list[str]) -> None:
        if pages := _HUGE_PAGES.search(" ".join(words)):
            self._draft.set_huge_pages(pages[1])
        for word in dropwhile(lambda word: word in _DECLARING or word.startswith("-"), words):
            if not (assigned := _ASSIGNMENT.fullmatch(word)):
                break
            before = self._variables.get(assigned[1], "") if assigned[2] else ""
            value = UNKNOWN if assigned[3].startswith("(") else assigned[3].replace('"', "").replace("'", "")
            self._variables[assigned[1]] = (before + value)[:_LONGEST_LINE]
            if assigned[1] == "KUBELET_EXTRA_ARGS":
                self._draft.take_flags(self._variables[assigned[1]].split())
        if words[:1] in (["jq"], ["sed"], ["echo"]) and any("kubelet-config" in word for word in words):
            self._draft.warnings.append("its script edits the kubelet's config file")
        if any(word.endswith("bootstrap.sh") for word in words):
            self._bootstrap(" ".join(words).replace("--kubelet-extra-args=", "").split())

    def _bootstrap(self, words: list[str]) -> None:
        self._draft.image = Image.AL2
        options = dict(pairwise(words))
        if options.get("--use-max-pods") == "false":
            self._draft.max_pods = self._draft.max_pods or _KUBELET_DEFAULT_PODS
        self._draft.uses_local_disks |= options.get("--local-disks") == "raid0"
        self._draft.take_flags(words)
        extra = list(dropwhile(lambda word: word != "--kubelet-extra-args", words))
        if any(
            UNKNOWN in word and "=" not in word and before not in _OTHER_OPTIONS for before, word in pairwise(extra)
        ):
            self._draft.warnings.append("some of its kubelet flags are only known at boot")


def _words(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|")
    lexer.whitespace_split = True
    return list(lexer)
