"""Handle one SQS batch: dead-letter malformed messages, reconcile once for the rest, and return them on failure."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from gpuscaler.aws.queue import Queue
from gpuscaler.errors import (
    DeadlineError,
    GpuscalerError,
    InputError,
    LeaseBusyError,
    LeaseError,
    RefusedError,
    UnavailableError,
)
from gpuscaler.handlers.messages import (
    NEXT_DUE,
    delay_of,
    is_own_event,
    is_tick,
    is_wake_up,
    notice_key,
    parse_message,
    request_in,
    subjects,
    wake_message,
    warned_in,
)
from gpuscaler.kube.client import FORBIDDEN, waiting_only_if
from gpuscaler.log import logger
from gpuscaler.model.plan import Plan
from gpuscaler.model.reason import Reason
from gpuscaler.model.request_change import RequestChange
from gpuscaler.parsing.fields import Json
from gpuscaler.reconcile.capacity_requests import store_message
from gpuscaler.reconcile.clients import Clients
from gpuscaler.reconcile.deadline import Deadline
from gpuscaler.reconcile.run import reconcile_since

LOGGED_FINDINGS = (Reason.NOTICE_IGNORED, Reason.NOTICE_UNCONFIRMED)
_BUSY_SECONDS = 2
"""Twice this is the shortest steady pause. Under 3.6 s, a message could reach the queue's 1,000 receives within its
hour of retention, and be dead-lettered though it is sound."""
_LONGEST_PAUSE = 30
_LONGEST_WAIT = 5
"""The longest Retry-After that is waited out before the lease is held. For a longer one the messages go back."""
_UNCONFIRMED_PAUSE = 6
_NOT_ADMITTED = ("400", "422")
"""How an admission webhook or policy refuses a write."""
_LAST_SECONDS = 4
"""How long before the timeout the messages are returned, if the reconcile is still in a call or a decision."""


@dataclass
class BatchOutcome:
    plan: Plan | None = None
    error: Exception | None = None
    returned: list[str] = field(default_factory=list)
    """The ids of the messages that are not acknowledged."""

    def response(self) -> dict[str, Any]:
        return {"batchItemFailures": [{"itemIdentifier": message_id} for message_id in self.returned]}


@dataclass(frozen=True)
class _Message:
    """What one record says. All of it is read before the reconcile, so that a malformed record fails alone."""

    record: Json
    body: Json
    sent: datetime
    """When it could first be delivered, by the queue's clock."""
    subjects: set[str]
    notice_key: str
    warned: set[str]
    request: RequestChange | None
    """What it asks of a capacity request, until that is stored."""

    @classmethod
    def of(cls, record: Json) -> Self:
        body = parse_message(record["body"])
        # The queue rounds its times down to the millisecond.
        sent = _time(int(record["attributes"]["SentTimestamp"]) + 1) + delay_of(body)
        return cls(record, body, sent, subjects(body), notice_key(body), warned_in(body), request_in(body))


def handle_batch(event: dict[str, Any], clients: Clients, queue: Queue, seconds: float = math.inf) -> BatchOutcome:
    """Reconcile once for the batch within `seconds`, and say which of its messages are to be delivered again."""
    # Powertools' BatchProcessor is not used: it calls a handler for each record, and one reconcile serves them all.
    # Nor is its SQSEvent, whose package imports the classes of every other event at each cold start.
    outcome, messages, deadline = BatchOutcome(), [], Deadline(clients.clock, seconds)
    for record in event["Records"]:
        try:
            messages.append(_Message.of(record))
        except Exception as error:
            cause = str(error) if isinstance(error, InputError) else f"reading it raised {type(error).__name__}"
            _dead_letter(record, cause, queue, outcome)

    def give_back_before_the_timeout() -> None:
        logger.error("returning the messages: one step has outlasted the function's time")
        _give_back(messages, queue, _LONGEST_PAUSE)

    last_moment = max(seconds - _LAST_SECONDS, seconds / 2)
    with clients.clock.repeating(last_moment, give_back_before_the_timeout) if seconds < math.inf else nullcontext():
        _handle(messages, clients, queue, deadline, outcome)
    return outcome


def _handle(
    messages: list[_Message], clients: Clients, queue: Queue, deadline: Deadline, outcome: BatchOutcome
) -> None:
    try:
        messages = _without_foreign([message for message in messages if not is_own_event(message.body)], clients)
        with waiting_only_if(lambda seconds: seconds <= _LONGEST_WAIT and deadline.allows(timedelta(seconds=seconds))):
            messages = _with_requests_stored(messages, clients, queue, outcome)
            plan = _reconcile(messages, clients, queue, deadline) if messages else None
    except Exception as error:
        # Letting it escape would hide the messages for a whole visibility timeout.
        _log_failure(error)
        keys = sorted({message.notice_key for message in messages})
        if len(keys) > 1 and not isinstance(error, UnavailableError | LeaseError | DeadlineError):
            # A notice is the only part of a message that a decision reads, so one of them may be the cause.
            for key in keys:
                _handle(
                    [message for message in messages if message.notice_key == key], clients, queue, deadline, outcome
                )
            return
        outcome.error, returned = error, messages
        longest = 2 * _BUSY_SECONDS if isinstance(error, LeaseError | DeadlineError) else _LONGEST_PAUSE
    else:
        if not plan:
            return
        _log_warnings(plan)
        outcome.plan, returned, longest = plan, _unconfirmed(messages, plan), _UNCONFIRMED_PAUSE
    outcome.returned += [message.record["messageId"] for message in returned]
    _give_back(
        returned, queue, longest, outcome.error.retry_after if isinstance(outcome.error, UnavailableError) else 0
    )


def _with_requests_stored(
    messages: list[_Message], clients: Clients, queue: Queue, outcome: BatchOutcome
) -> list[_Message]:
    """Store the capacity requests, which needs no lease. Return the messages to reconcile for.

    A request that cannot be stored is dead-lettered or given back alone, so that it delays no interruption's drain.
    """
    kept, refused = [message for message in messages if not message.request], []
    for message in sorted(messages, key=lambda message: message.sent):
        if not message.request:
            continue
        try:
            if not clients.settings.accept_requests:
                raise InputError("the setting acceptRequests is not true")
            clients.aws.clock.check_once(clients.account.groups)
            store_message(clients, message.request, message.sent)
        except InputError as error:
            refused.append((message, str(error)))
        except UnavailableError as error:
            if isinstance(error, RefusedError) and error.code == FORBIDDEN:
                refused.append((message, f"apply this release's RBAC manifest, and send it again: {error}"))
            elif isinstance(error, RefusedError) and error.code in _NOT_ADMITTED:
                refused.append((message, str(error)))
            else:
                logger.error(f"the capacity request {message.request.name} will be stored later: {error}")
                outcome.error = error
                outcome.returned.append(message.record["messageId"])
                _give_back([message], queue, _LONGEST_PAUSE, error.retry_after)
        else:
            # Only a reconcile that begins from now on can have read it.
            kept.append(replace(message, sent=max(message.sent, clients.clock.now()), request=None))
    for message, cause in refused:
        _dead_letter(message.record, f"the capacity request {message.body['name']} is refused: {cause}", queue, outcome)
    return kept


def _reconcile(messages: list[_Message], clients: Clients, queue: Queue, deadline: Deadline) -> Plan | None:
    deadline.check()
    clients.aws.clock.check_once(clients.account.groups)
    for message in messages:
        if received := message.record["attributes"].get("ApproximateFirstReceiveTimestamp"):
            clients.aws.clock.not_before(_time(int(received)))
    notices: dict[str, datetime] = {}
    for message in messages:
        if message.notice_key:
            # A warning that was returned is to be checked with EC2 again, so no earlier reconcile stands in for it.
            sent = clients.clock.now() if message.warned and _receives(message) > 1 else message.sent
            notices[message.notice_key] = max(sent, notices.get(message.notice_key, sent))
    return reconcile_since(
        clients,
        messages[0].record["eventSourceARN"],
        max(message.sent for message in messages),
        [message.body for message in messages if message.notice_key],
        [message.body for message in messages],
        tick=max((message.sent for message in messages if is_tick(message.body)), default=None),
        wake_at=lambda due: _send_wake_up(queue, due - clients.clock.now()),
        notices=notices,
        deadline=deadline,
        routine=all(is_tick(message.body) or is_wake_up(message.body) for message in messages),
    )


def _time(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def _receives(message: _Message) -> int:
    return int(message.record["attributes"]["ApproximateReceiveCount"])


def _send_wake_up(queue: Queue, delay: timedelta) -> None:
    seconds = max(0, math.ceil(delay.total_seconds()))
    try:
        queue.send(wake_message(NEXT_DUE, (), delay=seconds), seconds)
    except UnavailableError as error:
        logger.warning(f"the next reconcile waits for the tick: {error}")


def _unconfirmed(messages: list[_Message], plan: Plan) -> list[_Message]:
    """Return one message for each current warning that EC2 may yet confirm. Nothing else would bring it up again."""
    unconfirmed = {finding.subject for finding in plan.findings if finding.why.reason is Reason.NOTICE_UNCONFIRMED}
    instances = {node.instance for node in plan.nodes if f"node/{node.name or node.instance}" in unconfirmed}
    return list({message.notice_key: message for message in messages if instances & message.warned}.values())


def _log_warnings(plan: Plan) -> None:
    for finding in plan.findings:
        if finding.why.reason in LOGGED_FINDINGS:
            logger.warning(finding.why.message, extra={"reason": finding.why.reason})


def _without_foreign(messages: list[_Message], clients: Clients) -> list[_Message]:
    """Drop the events about instances and groups that have not opted in.

    EventBridge sends the events of the whole account. This check costs one call, and needs no lease.
    """
    if not any(message.subjects for message in messages):
        return messages
    groups = clients.account.groups()
    ours = {instance["InstanceId"] for group in groups for instance in group.get("Instances", ())}
    ours |= {group["AutoScalingGroupName"] for group in groups}
    return [message for message in messages if not message.subjects or message.subjects & ours]


def _log_failure(error: Exception) -> None:
    if isinstance(error, LeaseBusyError):
        logger.info(f"returning the messages: {error}")
    elif isinstance(error, GpuscalerError):
        logger.error(f"the reconcile failed, and will be tried again: {error}")
    else:
        logger.exception("the reconcile failed, and will be tried again")


def _dead_letter(record: Json, cause: str, queue: Queue, outcome: BatchOutcome) -> None:
    logger.warning(f"dead-lettering the message {record['messageId']}: {cause}")
    try:
        queue.dead_letter(record["body"], cause)
    except UnavailableError as error:
        logger.error(str(error))
        outcome.returned.append(record["messageId"])


def _give_back(messages: list[_Message], queue: Queue, longest: int, shortest: int = 0) -> None:
    for message in messages:
        try:
            queue.give_back(
                message.record["receiptHandle"], min(max(_BUSY_SECONDS * _receives(message), shortest), longest)
            )
        except UnavailableError as error:
            logger.warning(str(error))
