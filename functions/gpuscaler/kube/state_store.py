"""Read the state ConfigMap, and write it only by compare-and-swap."""

from contextlib import suppress
from typing import NamedTuple

from pydantic import ValidationError

from gpuscaler.errors import InputError, LeaseError, RefusedError, UnavailableError
from gpuscaler.kube import kinds
from gpuscaler.kube.client import CONFLICT, NOT_FOUND, KubeClient
from gpuscaler.log import logger
from gpuscaler.model.state import State
from gpuscaler.model.well_known import NAMESPACE
from gpuscaler.parsing.documents import document
from gpuscaler.parsing.fields import Json, get_int, get_map, get_str

KEY = "state.json"
MAX_BYTES = 512 * 1024
_EXPENDABLE = ("planned_pods", "posted_events", "learned", "facts")
"""What is dropped, in this order, to stay within the limit. Each can be worked out again."""


def state_name(dry_run: bool) -> str:
    return "state-dry-run" if dry_run else "state"


def parse_state(config_map: Json) -> State:
    """Parse the state ConfigMap. A damaged state is read as an empty one.

    A later release's format is refused, since writing it back would destroy it.
    """
    try:
        fields = document(get_str(get_map(config_map, "data"), KEY))
        version = get_int(fields, "version", 1)
        if version <= 1:
            return State.model_validate(fields)
    except (InputError, ValidationError):
        logger.warning("the state ConfigMap is damaged; starting from an empty one")
        return State()
    raise UnavailableError(f"the state ConfigMap has format version {version}, which needs a later gpuscaler")


class Version(NamedTuple):
    state: State
    metadata: Json
    """The ConfigMap's metadata as it was read, or empty if there was none."""


class StateStore:
    def __init__(self, kube: KubeClient, dry_run: bool) -> None:
        self._kube = kube
        self._name = state_name(dry_run)

    def read(self) -> Version:
        found = self._kube.get(kinds.CONFIG_MAP.path(NAMESPACE, self._name)) or {}
        return Version(parse_state(found), get_map(found, "metadata"))

    def replace(self, old: Version, state: State) -> Version:
        """Write the state. Raise LeaseError if anyone has written or deleted the ConfigMap since `old` was read."""
        metadata = {"name": self._name, **old.metadata}
        metadata.pop("managedFields", None)
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {KEY: _bounded(state)}}
        try:
            if old.metadata:
                written = self._kube.write("PUT", kinds.CONFIG_MAP.path(NAMESPACE, self._name), body)
            else:
                written = self._create(body)
        except RefusedError as error:
            if error.code in (CONFLICT, NOT_FOUND):
                raise LeaseError("another writer changed the state ConfigMap") from None
            raise
        return Version(state, get_map(written, "metadata"))

    def _create(self, body: Json) -> Json:
        try:
            return self._kube.write("POST", kinds.CONFIG_MAP.path(NAMESPACE), body)
        except RefusedError as error:
            if error.code != NOT_FOUND:
                raise
        with suppress(RefusedError):
            namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
            self._kube.write("POST", kinds.NAMESPACE.path(), namespace)
        if self._kube.get(kinds.NAMESPACE.path(name=NAMESPACE)) is None:
            raise UnavailableError(f"the namespace {NAMESPACE} is missing: kubectl create namespace {NAMESPACE}")
        return self._kube.write("POST", kinds.CONFIG_MAP.path(NAMESPACE), body)


def _bounded(state: State) -> str:
    for dropped in range(len(_EXPENDABLE) + 1):
        stored = state.model_dump_json(by_alias=True, exclude=set(_EXPENDABLE[:dropped]))
        if len(stored.encode()) <= MAX_BYTES:
            return stored
    raise UnavailableError(f"the state would pass its limit of {MAX_BYTES // 1024} KiB")
