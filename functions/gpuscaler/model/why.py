"""The reason that every action, verdict, state and refusal carries."""

from typing import NamedTuple

from gpuscaler.model.reason import Reason


class Why(NamedTuple):
    """A reason code with a message for people."""

    reason: Reason
    message: str
    """For people. No code reads its words."""
    hint: str = ""
    """The command to run next, if there is one."""
    subject: str = ""
    """The resource, or the object as namespace/name, that the message is about, where code needs to know."""

    @property
    def text(self) -> str:
        """Return the message followed by its hint, as it is shown."""
        return f"{self.message}. Next: {self.hint}" if self.hint else self.message

    def prefixed(self, prefix: str) -> "Why":
        return self._replace(message=prefix + self.message)
