"""The queue operations that the handlers need, and their implementation on SQS."""

from typing import Protocol

from gpuscaler.aws.clients import Aws, aws_errors


class Queue(Protocol):
    def send(self, body: str, delay: int = 0) -> None:
        """Send a message that is delivered after `delay` seconds."""

    def give_back(self, receipt: str, seconds: int) -> None:
        """Have a received message delivered again after `seconds`."""

    def dead_letter(self, body: str, cause: str) -> None: ...


class SqsQueue:
    def __init__(self, aws: Aws, url: str, dead_letter_url: str) -> None:
        self._aws, self._url, self._dead_letter_url = aws, url, dead_letter_url

    def send(self, body: str, delay: int = 0) -> None:
        with aws_errors("sending to the queue"):
            self._aws.sqs.send_message(QueueUrl=self._url, MessageBody=body, DelaySeconds=delay)

    def give_back(self, receipt: str, seconds: int) -> None:
        with aws_errors("returning a message to the queue"):
            self._aws.sqs.change_message_visibility(
                QueueUrl=self._url, ReceiptHandle=receipt, VisibilityTimeout=seconds
            )

    def dead_letter(self, body: str, cause: str) -> None:
        with aws_errors("sending to the dead-letter queue"):
            self._aws.sqs.send_message(
                QueueUrl=self._dead_letter_url,
                # The cause counts towards SQS's limit of 1 MiB, and a character takes up to four bytes.
                MessageBody=body[:250_000],
                MessageAttributes={"cause": {"DataType": "String", "StringValue": cause}},
            )
