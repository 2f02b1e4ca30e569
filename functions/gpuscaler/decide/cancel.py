"""Taking back capacity that EC2 has not delivered.

If it delivers between our read and the decrease, the group ends any instance that it likes. So the live ones are
protected first, and only until the decrease has settled.
"""

from collections.abc import Iterator

from gpuscaler.decide.pools import Pool
from gpuscaler.model.actions import Cancel
from gpuscaler.model.why import Why
from gpuscaler.model.words import counted


def cancel(pool: Pool) -> Iterator[Cancel]:
    group = pool.group
    if pool.cancelled and group.failure:
        message = (
            f"take back {counted(pool.cancelled, 'node')} that group {pool.name} cannot launch: {group.failure.message}"
        )
        yield taking_back(pool, pool.cancelled, group.size, Why(group.failure.cause, message))


def taking_back(pool: Pool, count: int, size: int, why: Why) -> Cancel:
    """One that has not joined has no work to lose, and no Node on which to note that its protection is ours."""
    joined = (each.instance for each in pool.members if each.node)
    exposed = tuple(each.id for each in joined if each.lifecycle == "InService" and not each.protected)
    return Cancel(pool.name, count, size, exposed, why)
