"""A Kubernetes client whose reads are paged and retried, and whose writes are tried once."""

from collections.abc import Generator, Iterator, Mapping

from gpuscaler.clock import Clock
from gpuscaler.errors import RefusedError, UnavailableError
from gpuscaler.kube.kinds import Resource
from gpuscaler.kube.transport import Transport
from gpuscaler.parsing.fields import Json, get_map, get_str
from gpuscaler.parsing.text import one_line

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
UNBOUND = f"spec.nodeName=,{UNFINISHED}"

UNAUTHORIZED, FORBIDDEN, NOT_FOUND, CONFLICT, GONE, TOO_MANY = "401", "403", "404", "409", "410", "429"

_PAUSES = (0.2, 1.0)


class KubeClient:
    def __init__(self, transport: Transport, clock: Clock, page_size: int = 500) -> None:
        self._transport = transport
        self._clock = clock
        self._page_size = page_size

    def pages(self, path: str, fields: str = "", cached: bool = False) -> Iterator[Json]:
        """Yield every page of one list. Raise if the list cannot be read to its end.

        The list is consistent, unless it is `cached`: the watch cache then serves it in one page, and may lag.
        """
        query = {"limit": str(self._page_size)} | ({"fieldSelector": fields} if fields else {})
        while True:
            page = self._read(path, query | ({"resourceVersion": "0"} if cached and "continue" not in query else {}))
            if not get_str(page, "kind").endswith("List") or not isinstance(page.get("items", False), list | None):
                raise UnavailableError(f"the API server's reply to GET {path} is not a list")
            yield {**page, "items": page["items"] or []}
            if not (token := get_str(get_map(page, "metadata"), "continue")):
                return
            query["continue"] = token

    def pages_of(self, resource: Resource, fields: str = "", namespace: str = "") -> Iterator[Json]:
        """Yield every page of a resource's list, in the first of its versions that the server serves."""
        for version in resource.versions:
            pages = self.pages(resource.path(namespace, version=version), fields)
            try:
                first = next(pages)
            except RefusedError as error:
                if error.code != NOT_FOUND or version == resource.versions[-1]:
                    raise
            else:
                yield first
                yield from pages
                return

    def items(self, path: str, fields: str = "") -> list[Json]:
        return [item for page in self.pages(path, fields) for item in page["items"]]

    def get(self, path: str) -> Json | None:
        """Return one object, or None if it does not exist."""
        try:
            return self._read(path, {})
        except RefusedError as error:
            if error.code == NOT_FOUND:
                return None
            raise

    def write(self, method: str, path: str, body: Json | None = None) -> Json:
        """Send a write once. It is never retried, since a write whose reply was lost may have been applied."""
        return self._send(method, path, {}, body)

    def watch(self, path: str, fields: str, version: str, seconds: int) -> Generator[Json, None, None]:
        """Yield the changes after a resource version, for at most `seconds`."""
        query = {"resourceVersion": version, "allowWatchBookmarks": "true"}
        for event in self._transport.stream(path, query | ({"fieldSelector": fields} if fields else {}), seconds):
            if event.get("type") == "ERROR":
                status = get_map(event, "object")
                raise RefusedError(_refusal("WATCH", path, get_str(status, "code"), status), get_str(status, "code"))
            yield event

    def _read(self, path: str, query: Mapping[str, str]) -> Json:
        for pause in _PAUSES:
            try:
                return self._send("GET", path, query, None)
            except UnavailableError as error:
                if isinstance(error, RefusedError) and error.code != TOO_MANY:
                    raise
            self._clock.sleep(pause)
        return self._send("GET", path, query, None)

    def _send(self, method: str, path: str, query: Mapping[str, str], body: Json | None) -> Json:
        status, reply = self._transport.request(method, path, query, body)
        if status < 300:
            return reply
        message = _refusal(method, path, str(status), reply)
        raise RefusedError(message, str(status)) if status < 500 else UnavailableError(message)


def _refusal(method: str, path: str, code: str, status: Json) -> str:
    return f"the API server answered {code} to {method} {path}: {one_line(str(status.get('message', '')))}"
