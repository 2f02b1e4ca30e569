"""The SQS queue from which `run` takes EC2's warnings, as Lambda takes them from the stack's."""

import time
from collections.abc import Sequence
from contextlib import suppress
from queue import Queue
from typing import Any
from urllib.parse import urlsplit

from gpuscaler.aws.clients import Aws, aws_errors
from gpuscaler.aws.queue import SqsQueue
from gpuscaler.cli.stacks import Stack
from gpuscaler.errors import InputError, RefusedError, UnavailableError
from gpuscaler.handlers.memory_queue import BATCH, MemoryQueue
from gpuscaler.log import logger
from gpuscaler.model.well_known import VERSION_TAG
from gpuscaler.parsing.urls import is_http_url

HOW_TO_MAKE_ONE = "docs/scaling-down.md says how to make one"
_WAIT_SECONDS = 8
"""How long one receive waits for a message. It is under the client's read timeout."""
_VISIBILITY_SECONDS = 30
"""How long a received message is hidden. If this process dies, the next still gets a two-minute warning in time."""
_RETRY_SECONDS = 10


def check_queue(aws: Aws, url: str, stacks: Sequence[Stack]) -> None:
    """Refuse a queue that cannot be read, or that is a stack's. Each message goes to only one reader."""
    if not is_http_url(url):
        raise InputError(f"--queue takes an SQS queue's URL; {HOW_TO_MAKE_ONE}")
    tags = {}
    with suppress(UnavailableError), aws_errors("reading the queue's tags"):
        tags = aws.sqs.list_queue_tags(QueueUrl=url).get("Tags", {})
    taken = {urlsplit(stack.outputs.get(key, "")).path for stack in stacks for key in ("QueueUrl", "DeadLetterUrl")}
    if VERSION_TAG in tags or urlsplit(url).path in taken - {""}:
        raise InputError(
            f"--queue: {url} belongs to a gpuscaler stack, which would miss the messages that run takes. "
            f"Give run a queue of its own; {HOW_TO_MAKE_ONE}"
        )
    try:
        with aws_errors(f"reading the queue {url}"):
            aws.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])
    except RefusedError as error:
        raise InputError(f"--queue: {error}; check its region and your rights, or {HOW_TO_MAKE_ONE}") from None


class WarningQueue(SqsQueue):
    """Receives from SQS on one thread, and hands one batch at a time to the thread that reconciles."""

    def __init__(self, aws: Aws, url: str, memory: MemoryQueue) -> None:
        super().__init__(aws, url, dead_letter_url="")
        self._memory = memory
        self._batches: Queue[dict[str, Any]] = Queue()

    def poll_for_ever(self) -> None:
        while True:
            try:
                self.poll()
            except UnavailableError as error:
                logger.error(f"EC2's warnings may be missed: {error}")
                time.sleep(_RETRY_SECONDS)
            self._batches.join()

    def poll(self) -> None:
        """Wait briefly for messages, and keep them for `receive`."""
        with aws_errors(f"receiving from the queue {self._url}"):
            reply = self._aws.sqs.receive_message(
                QueueUrl=self._url,
                MaxNumberOfMessages=BATCH,
                WaitTimeSeconds=_WAIT_SECONDS,
                VisibilityTimeout=_VISIBILITY_SECONDS,
                MessageSystemAttributeNames=["All"],
            )
        records = [
            {
                "messageId": message["MessageId"],
                "receiptHandle": message["ReceiptHandle"],
                "body": message["Body"],
                "attributes": message["Attributes"],
                # The state remembers the last reconcile of one source, so both queues go by one name.
                "eventSourceARN": self._memory.name,
            }
            for message in reply.get("Messages", ())
        ]
        if records:
            self._batches.put({"Records": records})
            self._memory.arrived.set()

    def receive(self) -> dict[str, Any] | None:
        return None if self._batches.empty() else self._batches.get()

    def settle(self, event: dict[str, Any], response: dict[str, Any]) -> None:
        """Delete the messages that the handler did not report as failed."""
        failed = {failure["itemIdentifier"] for failure in response["batchItemFailures"]}
        handled = [record for record in event["Records"] if record["messageId"] not in failed]
        try:
            with aws_errors("deleting from the queue"):
                for record in handled:
                    self._aws.sqs.delete_message(QueueUrl=self._url, ReceiptHandle=record["receiptHandle"])
        except UnavailableError as error:
            logger.warning(f"a message will be handled again: {error}")
        self._batches.task_done()

    def send(self, body: str, delay: int = 0) -> None:
        self._memory.send(body, delay)

    def dead_letter(self, body: str, cause: str) -> None:
        """Leave the message, which may be another program's, to the queue's own redrive policy."""
        raise UnavailableError(f"run has no dead-letter queue, so the message stays in {self._url}")
