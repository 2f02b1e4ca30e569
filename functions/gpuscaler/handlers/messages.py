"""What may arrive on the queue. A message is only a doorbell, so it is checked for its form and no more."""

import json
from collections.abc import Sequence

from gpuscaler.aws.activities import activity_of
from gpuscaler.aws.omens import instances_in, omens_in
from gpuscaler.errors import InputError
from gpuscaler.model.failures import WARNINGS
from gpuscaler.model.words import some
from gpuscaler.wire.fields import Json, part, text, texts
from gpuscaler.wire.text import one_line

VERSION = 1
_NAMED = 10


def ring(kind: str, names: Sequence[str]) -> str:
    """Our own message."""
    return json.dumps({"gpuscaler": VERSION, "kind": kind, "count": len(names), "names": names[:_NAMED]})


def parse_message(body: str) -> Json:
    try:
        message = json.loads(body.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        raise InputError("the body is not JSON") from None
    if not isinstance(message, dict):
        raise InputError("the body is not a JSON object")
    describe(message)
    return message


def describe(message: Json) -> str:
    if "gpuscaler" in message:
        return one_line(f"{text(message, 'kind')} {some(texts(message, 'names'))}")
    if "detail-type" in message and "source" in message:
        return one_line(text(message, "detail-type"))
    if about := part(message, "involvedObject") or part(message, "regarding"):
        return one_line(f"{text(message, 'reason', 'Event')} {text(about, 'namespace')}/{text(about, 'name')}")
    if message.get("kind") == "Pod":
        return one_line(f"Pod {text(part(message, 'metadata'), 'name')}")
    raise InputError("it is not a gpuscaler message, a Kubernetes Event or an EventBridge event")


def is_news(message: Json) -> bool:
    """Whether it carries a fact, which the rest do not."""
    return activity_of(message) is not None or bool(omens_in(message))


def warned_in(message: Json) -> set[str]:
    """Return the instances that a message warns of an interruption."""
    return {omen.instance for omen in omens_in(message) if omen.threat in WARNINGS}


def subjects(message: Json) -> set[str]:
    """The instances or the group that an AWS event is about."""
    return {*instances_in(message), text(part(message, "detail"), "AutoScalingGroupName")} - {""}
