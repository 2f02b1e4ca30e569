"""What is asked of a pool of GPU groups that the stack makes."""

from gpuscaler.model.keys import Keys


class PoolSettings(Keys):
    families: list[str] = []
