"""Taking back capacity that EC2 has not delivered.

If it delivers between our read and the decrease, the group ends any instance that it likes. So the live ones are
protected first, and only until the decrease has settled.
"""

from collections.abc import Iterator

from gpuscaler.decide.view.cluster import GroupView
from gpuscaler.model.actions import Cancel
from gpuscaler.model.formatting import pluralize
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why


def cancel(group: GroupView) -> Iterator[Cancel]:
    asg = group.asg
    if group.cancelled and asg.failure:
        message = (
            f"take back {pluralize(group.cancelled, 'node')} that group {group.name} cannot "
            f"launch: {asg.failure.message}"
        )
        yield taking_back(group, group.cancelled, asg.size, Why(Reason(asg.failure.cause), message))


def taking_back(group: GroupView, count: int, size: int, why: Why) -> Cancel:
    """One that has not joined has no work to lose, and no Node on which to note that its protection is ours."""
    joined = (each.instance for each in group.nodes if each.node)
    exposed = tuple(each.id for each in joined if each.lifecycle == "InService" and not each.protected)
    return Cancel(group.name, count, size, exposed, why)
