"""One batch from the queue: dead-letter what is malformed, reconcile once for the rest, return them on failure."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from gpuscaler.aws.queue import Queue
from gpuscaler.errors import GpuscalerError, InputError, LeaseError, UnavailableError
from gpuscaler.handlers.messages import carries_notice, parse_message, subjects, warned_in
from gpuscaler.log import logger
from gpuscaler.model.plan import Plan
from gpuscaler.model.reason import Reason
from gpuscaler.parsing.fields import Json
from gpuscaler.reconcile.clients import Clients
from gpuscaler.reconcile.run import reconcile_since

_BUSY_SECONDS = 2
"""Twice this is the shortest steady pause. Under 3.6 s, a message could reach the queue's 1,000 receives within its
hour of retention, and be dead-lettered though it is sound."""
_LONGEST_PAUSE = 30
_UNCONFIRMED_PAUSE = 6


class _Record(NamedTuple):
    """Powertools has a model of this, but importing it loads those of every other event and slows a cold start."""

    message_id: str
    receipt_handle: str
    body: str
    queue: str
    sent_ms: int
    receives: int

    @classmethod
    def of(cls, raw: dict[str, Any]) -> "_Record":
        counts = (int(raw["attributes"][key]) for key in ("SentTimestamp", "ApproximateReceiveCount"))
        return cls(raw["messageId"], raw["receiptHandle"], raw["body"], raw["eventSourceARN"], *counts)


@dataclass
class BatchOutcome:
    plan: Plan | None = None
    error: Exception | None = None
    returned: list[str] = field(default_factory=list)
    """The ids of the messages that are not acknowledged."""

    def response(self) -> dict[str, Any]:
        return {"batchItemFailures": [{"itemIdentifier": each} for each in self.returned]}


def handle_batch(event: dict[str, Any], clients: Clients, queue: Queue) -> BatchOutcome:
    outcome, records, events, notice_events, about = BatchOutcome(), [], [], [], []
    for record in map(_Record.of, event["Records"]):
        try:
            message = parse_message(record.body)
            notice_events += [message] if carries_notice(message) else []
            about.append(subjects(message))
            events.append(message)
            records.append(record)
        except InputError as error:
            _dead_letter(record, str(error), queue, outcome)
    if not records:
        return outcome
    try:
        if all(about) and _none_is_ours(set().union(*about), clients):
            return outcome
        sent = max(record.sent_ms for record in records) + 1
        outcome.plan = reconcile_since(
            clients, records[0].queue, datetime.fromtimestamp(sent / 1000, UTC), notice_events, events
        )
    except Exception as error:
        # Letting it escape would hide the messages for a whole visibility timeout.
        _log_failure(error)
        outcome.error = error
        _give_back(records, queue, outcome, 2 * _BUSY_SECONDS if isinstance(error, LeaseError) else _LONGEST_PAUSE)
    if outcome.plan:
        _log_warnings(outcome.plan)
        _give_back(_unconfirmed(records, events, outcome.plan), queue, outcome, _UNCONFIRMED_PAUSE)
    return outcome


def _unconfirmed(records: list[_Record], events: list[Json], plan: Plan) -> list[_Record]:
    """Return the records of the current warnings that EC2 may yet confirm. Nothing else would bring them up again."""
    doubted = {each.subject for each in plan.findings if each.why.reason is Reason.NOTICE_UNCONFIRMED}
    instances = {each.instance for each in plan.nodes if f"node/{each.name or each.instance}" in doubted}
    return [record for record, event in zip(records, events, strict=True) if instances and instances & warned_in(event)]


def _log_warnings(plan: Plan) -> None:
    for finding in plan.findings:
        if finding.why.reason in (Reason.NOTICE_IGNORED, Reason.NOTICE_UNCONFIRMED):
            logger.warning(finding.why.message, extra={"reason": finding.why.reason})


def _none_is_ours(names: set[str], clients: Clients) -> bool:
    """EventBridge sends the events of the whole account. This costs one call, and no lease."""
    groups = clients.account.groups()
    ours = {each["InstanceId"] for group in groups for each in group.get("Instances", ())}
    return names.isdisjoint(ours | {group["AutoScalingGroupName"] for group in groups})


def _log_failure(error: Exception) -> None:
    if isinstance(error, LeaseError):
        logger.info(f"returning the messages: {error}")
    elif isinstance(error, GpuscalerError):
        logger.error(f"the reconcile failed, and will be tried again: {error}")
    else:
        logger.exception("the reconcile failed, and will be tried again")


def _dead_letter(record: _Record, cause: str, queue: Queue, outcome: BatchOutcome) -> None:
    logger.warning(f"dead-lettering the message {record.message_id}: {cause}")
    try:
        queue.dead_letter(record.body, cause)
    except UnavailableError as error:
        logger.error(str(error))
        outcome.returned.append(record.message_id)


def _give_back(records: list[_Record], queue: Queue, outcome: BatchOutcome, longest: int) -> None:
    outcome.returned += [record.message_id for record in records]
    with suppress(UnavailableError):
        for record in records:
            queue.give_back(record.receipt_handle, min(_BUSY_SECONDS * record.receives, longest))
