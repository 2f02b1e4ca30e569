"""A queue in memory that delivers as SQS delivers to Lambda. It needs nothing from the `sim` extra."""

import itertools
import json
import threading
import uuid
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from gpuscaler.clock import Clock
from gpuscaler.parsing.fields import rfc3339

BATCH = 10
VISIBILITY = timedelta(minutes=12)
RETENTION = timedelta(hours=1)


@dataclass
class _Message:
    body: str
    sent: datetime
    visible: datetime
    receives: int = 0
    first_received: datetime | None = None


class MemoryQueue:
    def __init__(self, clock: Clock) -> None:
        self.dead_letters: list[tuple[str, str]] = []
        self.arrived = threading.Event()
        self._clock = clock
        self.name = f"memory:{uuid.uuid4().hex[:12]}"
        self._messages: dict[str, _Message] = {}
        self._ids = itertools.count(1)
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._messages)

    def send(self, body: str, delay: int = 0) -> None:
        with self._lock:
            now = self._clock.now()
            self._messages[str(next(self._ids))] = _Message(body, now, now + timedelta(seconds=delay))
        self.arrived.set()

    def tick(self) -> None:
        """Send what the one-minute schedule sends."""
        event = {"version": "0", "source": "aws.events", "detail-type": "Scheduled Event", "detail": {}}
        self.send(json.dumps(event | {"time": rfc3339(self._clock.now())}))

    def give_back(self, receipt: str, seconds: int) -> None:
        self._messages[receipt].visible = self._clock.now() + timedelta(seconds=seconds)

    def dead_letter(self, body: str, cause: str) -> None:
        self.dead_letters.append((body, cause))

    def next_visible(self) -> datetime | None:
        with self._lock:
            return min((message.visible for message in self._messages.values()), default=None)

    def receive(self) -> dict[str, Any] | None:
        """Return a Lambda event with the visible messages, or None if there are none."""
        with self._lock:
            now = self._clock.now()
            self._messages = {key: message for key, message in self._messages.items() if now - message.sent < RETENTION}
            batch = list(itertools.islice((pair for pair in self._messages.items() if pair[1].visible <= now), BATCH))
            for _, message in batch:
                message.visible, message.receives = now + VISIBILITY, message.receives + 1
                message.first_received = message.first_received or now
            return {"Records": [self._record(*pair) for pair in batch]} if batch else None

    def settle(self, event: dict[str, Any], response: dict[str, Any]) -> None:
        """Delete the messages that the handler did not report as failed."""
        failed = {failure["itemIdentifier"] for failure in response["batchItemFailures"]}
        with self._lock:
            for record in event["Records"]:
                if record["messageId"] not in failed:
                    self._messages.pop(record["messageId"], None)

    def _record(self, key: str, message: _Message) -> dict[str, Any]:
        return {
            "messageId": key,
            "receiptHandle": key,
            "body": message.body,
            "attributes": {
                "SentTimestamp": str(int(message.sent.timestamp() * 1000)),
                "ApproximateFirstReceiveTimestamp": str(
                    int((message.first_received or message.sent).timestamp() * 1000)
                ),
                "ApproximateReceiveCount": str(message.receives),
            },
            "eventSource": "aws:sqs",
            "eventSourceARN": self.name,
        }
