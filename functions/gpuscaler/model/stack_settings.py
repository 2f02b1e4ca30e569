"""The settings that only the CDK stack reads."""

from gpuscaler.model.keys import Keys


class StackSettings(Keys):
    region: str | None = None
