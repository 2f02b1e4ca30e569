"""Saves a live snapshot, or the stack's recordings from a range of time, as a folder that `replay` takes."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

from gpuscaler.aws.clients import Aws, aws_errors
from gpuscaler.cli import live
from gpuscaler.cli.anonymize import Anonymizer
from gpuscaler.cli.inputs import require_empty_folder
from gpuscaler.decide.pipeline import decide
from gpuscaler.errors import InputError
from gpuscaler.model.formatting import pluralize
from gpuscaler.model.well_known import RECORDINGS_PREFIX
from gpuscaler.offline.dump import MAX_FILE_BYTES
from gpuscaler.offline.recording import Recording, parse_recording
from gpuscaler.parsing.documents import document
from gpuscaler.parsing.fields import rfc3339
from gpuscaler.parsing.text import decode


def capture(
    folder: Path,
    config: Path | None,
    stack: str | None,
    since: datetime | None,
    until: datetime | None,
    anonymize: bool,
) -> None:
    require_empty_folder(folder)
    recordings: Iterable[Recording]
    if since and until and until < since:
        raise InputError("--until is before --since")
    if since:
        recordings = _stored(
            *live.stack_output(config, stack, "RecordingBucket", "--since", "recordings"), since, until
        )
    elif until:
        raise InputError("--until needs --since")
    else:
        clients = live.connect(config, stack)
        snapshot, settings = live.snapshot_of(clients, everything=True), clients.settings
        recordings = [Recording.of([], settings, snapshot, decide(snapshot, settings))]
    count = 0
    for recording in _anonymous(recordings) if anonymize else recordings:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / recording.name).write_bytes(recording.packed())
        except OSError as error:
            raise InputError(f"{folder}: {error.strerror}") from None
        count += 1
    if since and not count:
        raise InputError(
            f"the stack has no recording from {rfc3339(since)} {f'to {rfc3339(until)}' if until else 'on'}; "
            "it keeps only decisions that act or change something, and only for stack.recordingDays"
        )
    print(f"{pluralize(count, 'recording')} saved in {folder}")


def _anonymous(recordings: Iterable[Recording]) -> Iterator[Recording]:
    anonymizer = Anonymizer()
    for original in recordings:
        new = anonymizer.recording(original)
        if not anonymizer.decides_alike(original, new):
            live.warn(f"{new.name} is decided differently with its names replaced; check that it still shows your case")
        yield new


def _stored(aws: Aws, bucket: str, since: datetime, until: datetime | None) -> Iterator[Recording]:
    """Yield the recordings in the stack's bucket from that range of time, skipping any that cannot be read."""
    with aws_errors("reading the recordings"):
        pages = aws.s3.get_paginator("list_objects_v2").paginate(
            Bucket=bucket, Prefix=RECORDINGS_PREFIX, StartAfter=f"{RECORDINGS_PREFIX}{since:%Y%m%dT%H%M%S}"
        )
        for key in (item["Key"] for page in pages for item in page.get("Contents", ())):
            if until and key >= f"{RECORDINGS_PREFIX}{until:%Y%m%dT%H%M%S}/":
                return
            body = aws.s3.get_object(Bucket=bucket, Key=key)["Body"].read()
            try:
                yield parse_recording(document(decode(body, MAX_FILE_BYTES)))
            except InputError as error:
                live.warn(f"s3://{bucket}/{key} is passed over: {error}")
