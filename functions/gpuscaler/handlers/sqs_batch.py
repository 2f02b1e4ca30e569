"""Handle one SQS batch: dead-letter malformed messages, reconcile once for the rest, and return them on failure."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from aws_lambda_powertools.utilities.data_classes import SQSEvent, SQSRecord

from gpuscaler.aws.queue import Queue
from gpuscaler.errors import GpuscalerError, InputError, LeaseError, UnavailableError
from gpuscaler.handlers.messages import (
    NEXT_DUE,
    carries_notice,
    is_tick,
    is_wake_up,
    parse_message,
    subjects,
    wake_message,
    warned_in,
)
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


@dataclass
class BatchOutcome:
    plan: Plan | None = None
    error: Exception | None = None
    returned: list[str] = field(default_factory=list)
    """The ids of the messages that are not acknowledged."""

    def response(self) -> dict[str, Any]:
        return {"batchItemFailures": [{"itemIdentifier": message_id} for message_id in self.returned]}


def handle_batch(event: dict[str, Any], clients: Clients, queue: Queue) -> BatchOutcome:
    """Reconcile once for the batch, and say which of its messages are to be delivered again."""
    # Powertools' BatchProcessor is not used: it calls a handler for each record, and one reconcile serves them all.
    outcome, records, events, notice_events, about = BatchOutcome(), [], [], [], []
    for record in SQSEvent(event).records:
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
        received = list(zip(records, events, strict=True))
        # SQS dates a delayed message from when it was sent, and no reconcile before its delivery can stand in for it.
        sent = max(clients.clock.now() if is_wake_up(message) else _sent(record) for record, message in received)
        outcome.plan = reconcile_since(
            clients,
            records[0].event_source_arn,
            sent,
            notice_events,
            events,
            tick=max((_sent(record) for record, message in received if is_tick(message)), default=None),
            wake_at=lambda due: _send_wake_up(queue, due - clients.clock.now()),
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


def _sent(record: SQSRecord) -> datetime:
    """Return when the message was sent, rounded up to the next millisecond."""
    return datetime.fromtimestamp((int(record.attributes.sent_timestamp) + 1) / 1000, UTC)


def _send_wake_up(queue: Queue, delay: timedelta) -> None:
    try:
        queue.send(wake_message(NEXT_DUE, ()), max(0, math.ceil(delay.total_seconds())))
    except UnavailableError as error:
        logger.warning(f"the next reconcile waits for the tick: {error}")


def _unconfirmed(records: list[SQSRecord], events: list[Json], plan: Plan) -> list[SQSRecord]:
    """Return the records of the current warnings that EC2 may yet confirm. Nothing else would bring them up again."""
    unconfirmed = {finding.subject for finding in plan.findings if finding.why.reason is Reason.NOTICE_UNCONFIRMED}
    instances = {node.instance for node in plan.nodes if f"node/{node.name or node.instance}" in unconfirmed}
    return [record for record, event in zip(records, events, strict=True) if instances and instances & warned_in(event)]


def _log_warnings(plan: Plan) -> None:
    for finding in plan.findings:
        if finding.why.reason in (Reason.NOTICE_IGNORED, Reason.NOTICE_UNCONFIRMED):
            logger.warning(finding.why.message, extra={"reason": finding.why.reason})


def _none_is_ours(names: set[str], clients: Clients) -> bool:
    """Return whether none of these instances and groups has opted in.

    EventBridge sends the events of the whole account. This check costs one call, and needs no lease.
    """
    groups = clients.account.groups()
    ours = {instance["InstanceId"] for group in groups for instance in group.get("Instances", ())}
    return names.isdisjoint(ours | {group["AutoScalingGroupName"] for group in groups})


def _log_failure(error: Exception) -> None:
    if isinstance(error, LeaseError):
        logger.info(f"returning the messages: {error}")
    elif isinstance(error, GpuscalerError):
        logger.error(f"the reconcile failed, and will be tried again: {error}")
    else:
        logger.exception("the reconcile failed, and will be tried again")


def _dead_letter(record: SQSRecord, cause: str, queue: Queue, outcome: BatchOutcome) -> None:
    logger.warning(f"dead-lettering the message {record.message_id}: {cause}")
    try:
        queue.dead_letter(record.body, cause)
    except UnavailableError as error:
        logger.error(str(error))
        outcome.returned.append(record.message_id)


def _give_back(records: list[SQSRecord], queue: Queue, outcome: BatchOutcome, longest: int) -> None:
    outcome.returned += [record.message_id for record in records]
    with suppress(UnavailableError):
        for record in records:
            queue.give_back(
                record.receipt_handle, min(_BUSY_SECONDS * int(record.attributes.approximate_receive_count), longest)
            )
