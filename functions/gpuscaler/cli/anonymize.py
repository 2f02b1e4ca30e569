"""Replaces the names in recordings, consistently, so that they can go into a public bug report.

Every word is replaced unless gpuscaler's own code or catalogue has it. Those are the only words that can change a
decision, so labels still match their selectors, and no list of the fields that hold names can fall out of date.
"""

import ast
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import gpuscaler
from gpuscaler.aws.catalogue import BUNDLED
from gpuscaler.decide.plan import decide
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.marks import OWN_TAGS_TAG
from gpuscaler.model.own_tags import mark_for, own_tags
from gpuscaler.model.plan_format import plan_document
from gpuscaler.predict.learning import plugin_digest
from gpuscaler.reconcile.recording import Recording, parse_recording

_WORD = re.compile(r"[^\W_]+")
_NUMBER = re.compile(r"[0-9]{1,11}([A-Za-z]{1,2}|[hms][0-9hms]+)?|0[xX][0-9A-Fa-f]{8}")
_TIME_OR_REGION = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[-+][\d:]+)|PT?[\dDTHMS.]+|[a-z]{2}(-gov)?-[a-z]+-\d[a-z]?")


class Anonymizer:
    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def recording(self, original: Recording) -> Recording:
        """With the plan made anew, and the digests that depend on names."""
        new = parse_recording(self._value(replace(original, plan={}).document()))
        groups = []
        for before, group in zip(original.snapshot.account.groups, new.snapshot.account.groups, strict=True):
            ours = self._value(own_tags(before.tags))
            groups.append(replace(group, tags=Frozen(group.tags | ({OWN_TAGS_TAG: mark_for(ours)} if ours else {}))))
        was, now = self._value(plugin_digest(original.snapshot.cluster)), plugin_digest(new.snapshot.cluster)
        state = new.snapshot.state
        learned = {name: each.but(plugins=now) if each.plugins == was else each for name, each in state.learned.items()}
        account = replace(new.snapshot.account, groups=tuple(groups))
        snapshot = replace(new.snapshot, account=account, state=state.but(learned=learned))
        return replace(new, snapshot=snapshot, plan=plan_document(decide(snapshot, new.settings)))

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._value(key): self._value(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._value(each) for each in value]
        if isinstance(value, str) and not _TIME_OR_REGION.fullmatch(value):
            return _WORD.sub(lambda found: self._word(found[0]), value)
        return value

    def _word(self, word: str) -> str:
        if word in _vocabulary() or _NUMBER.fullmatch(word):
            return word
        number = len(self._names) + 1
        return self._names.setdefault(word, f"{number:012}" if word.isdecimal() else f"x{number:04}")


@cache
def _vocabulary() -> frozenset[str]:
    catalogue = BUNDLED.read_text(encoding="utf-8")
    texts = [catalogue, catalogue.lower()]
    package = Path(gpuscaler.__file__).parent
    for path in (each for each in package.rglob("*.py") if each.relative_to(package).parts[0] not in ("cli", "sim")):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        prose = {each.value for each in ast.walk(tree) if isinstance(each, ast.Expr)}
        for each in ast.walk(tree):
            if isinstance(each, ast.Constant) and isinstance(each.value, str) and each not in prose:
                texts.append(each.value)
            elif isinstance(each, ast.AnnAssign) and isinstance(each.target, ast.Name):
                texts += [each.target.id, re.sub("_(.)", lambda found: found[1].upper(), each.target.id)]
    return frozenset(_WORD.findall(" ".join(texts)))
