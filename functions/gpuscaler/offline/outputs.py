"""Splits a saved file into the outputs of kubectl and the AWS CLI that were appended to it.

Neither tool ends its YAML with a separator, so the lines that start in the first column show where an output begins.
"""

import re
from collections.abc import Iterator
from typing import Any

from gpuscaler.errors import InputError
from gpuscaler.parsing.documents import JSON_START, json_at
from gpuscaler.parsing.yaml_events import YamlBuilder

AWS_LISTS = {
    "AutoScalingGroups": ("AutoScalingGroupName",),
    "LaunchTemplateVersions": ("LaunchTemplateId", "LaunchTemplateName", "VersionNumber"),
    "Reservations": ("InstanceId",),
    "Activities": ("ActivityId", "AutoScalingGroupName", "StartTime"),
    "CapacityReservations": ("CapacityReservationId",),
    "InstanceRefreshes": ("InstanceRefreshId", "AutoScalingGroupName"),
    "Images": ("ImageId",),
    "AvailabilityZones": ("ZoneName",),
    "SpotPriceHistory": ("InstanceType", "AvailabilityZone", "ProductDescription", "Timestamp"),
    "nodegroup": ("clusterName", "nodegroupName"),
}
"""The key that marks each kind of AWS output, and the fields that identify one of its items."""
TOKEN = "NextToken"

_SEPARATOR = r"---(?!-)|\.\.\.(?!\S)|(?:```|%YAML |Warning: |[IWE]\d{4} \d\d:\d\d:\d\d)[^\r\n]*"
"""A YAML document marker, a Markdown fence, or a warning or log line of kubectl."""
_FAILURE = r"Error from server|error: |An error occurred \(|aws: (?:error|\[ERROR\])|Unable to |The connection to "
_BETWEEN = re.compile(rf"(?:\s|#[^\r\n]*|{_SEPARATOR})*+")
_FIRST_COLUMN = re.compile(
    rf"\n(?:(?P<other>{_SEPARATOR}|{_FAILURE}|\{{\s*[\"}}]|\[\s*[\[{{\"]|(?:NAMESPACE|NAME)  )"
    rf"|- (?P<page>{'|'.join((*AWS_LISTS, TOKEN))}):|(?P<key>\w+):\s)"
)
_NEXT_KEY = re.compile(r"\n(?!allow)(\w+):\s|\n---")
_REFUSED = {
    re.compile(r"(NAMESPACE|NAME|LAST SEEN) {2,}[A-Z]|Name: {2,}"): (
        "it is kubectl's table output, which leaves out what is needed; add -o json or -o yaml"
    ),
    re.compile(r"-{10,}\s+\||[A-Z]{6,}\t"): "it is the AWS CLI's table or text output; add --output json",
    re.compile(_FAILURE): "it holds an error message of kubectl or the AWS CLI, so an output is missing or incomplete",
}


def outputs(text: str) -> Iterator[Any]:
    """Yield each JSON or YAML output in the text that is not empty."""
    if "\n" not in text:
        text = text.replace("\r", "\n")
    builder, position, line, counted = YamlBuilder(), 0, 0, 0
    while (gap := _BETWEEN.match(text, position)) and (start := gap.end()) < len(text):
        for pattern, cause in _REFUSED.items():
            if pattern.match(text, start):
                raise InputError(cause)
        if JSON_START.match(text, start):
            value, position = json_at(text, start)
            yield value
            continue
        indented = position + len(gap[0].rstrip(" \t"))
        line, counted = line + text.count("\n", counted, start), start
        position = _end_of_yaml(text, start)
        yield from (value for value in builder.build(text[indented:position], line) if value is not None)


def _end_of_yaml(text: str, start: int) -> int:
    """Return the position at which the YAML output that begins at `start` ends."""
    is_sequence = text.startswith("- ", start)
    keys = set(re.findall(r"^(\w+):\s", text[start : start + 100]))
    for found in _FIRST_COLUMN.finditer(text, start):
        key, end = found["key"], found.start() + 1
        if is_sequence and found["page"]:
            continue
        if is_sequence or not key or _begins_output(key, keys, text, start, end):
            return end
        keys.add(key)
    return len(text)


def _begins_output(key: str, keys: set[str], text: str, start: int, position: int) -> bool:
    """Return whether the top-level key at `position` belongs to a later output than `keys`, which begin at `start`.

    Both tools sort their keys. NextToken therefore precedes Reservations and follows every other list, and a
    StorageClass's allowedTopologies precedes its apiVersion.
    """
    if key in keys:
        return True
    lists = keys & AWS_LISTS.keys()
    if key == TOKEN:
        if _key_after(text, position) != "Reservations":
            return not lists
        if others := lists - {"Reservations", "nodegroup"}:
            raise InputError(
                f"a NextToken stands between its {min(others)} and its Reservations, and either may be one page of "
                "several; save the two outputs in separate files"
            )
        return True
    if key in AWS_LISTS:
        return bool(keys - {TOKEN})
    if key in ("allowVolumeExpansion", "allowedTopologies") and "apiVersion" in keys:
        is_manifest = "\nkind: StorageClass" in f"\n{text[start:position]}" and " uid: " not in text[start:position]
        return not is_manifest and _key_after(text, position) == "apiVersion"
    return bool(lists) and key != "ResponseMetadata"


def _key_after(text: str, position: int) -> str | None:
    found = _NEXT_KEY.search(text, position)
    return found[1] if found else None
