"""The records of an SQS event. Powertools has such a class, but loads those of every other event source with it."""

from typing import Any, NamedTuple


class Attributes(dict[str, str]):
    @property
    def sent_timestamp(self) -> str:
        return self["SentTimestamp"]

    @property
    def approximate_receive_count(self) -> str:
        return self["ApproximateReceiveCount"]


class SQSRecord(NamedTuple):
    message_id: str
    receipt_handle: str
    body: str
    attributes: Attributes
    event_source_arn: str


def records_of(event: dict[str, Any]) -> list[SQSRecord]:
    return [
        SQSRecord(
            raw["messageId"], raw["receiptHandle"], raw["body"], Attributes(raw["attributes"]), raw["eventSourceARN"]
        )
        for raw in event["Records"]
    ]
