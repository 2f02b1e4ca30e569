"""`--pools`: add the groups that a deploy of the settings would make to a snapshot."""

import sys
from collections.abc import Callable
from dataclasses import replace

from gpuscaler.aws.groups import build_account
from gpuscaler.aws.replies import Replies
from gpuscaler.deploy.pool_preview import pool_replies
from gpuscaler.model.formatting import pluralize
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Snapshot


def with_pools(snapshot: Snapshot, settings: Settings, describe: Callable[[Replies], None]) -> Snapshot:
    """Add the pools' groups that do not exist yet. `describe` adds the zones, images and reservations."""
    account = snapshot.account
    deployed = {group.name for group in account.groups} | {item.name for item in account.unreadable}
    replies = pool_replies(settings, deployed)
    describe(replies)
    new = build_account(replies, account.instance_types)
    kept = "; groups that exist are taken as they are" if account.groups else ""
    print(f"gpuscaler: --pools adds {pluralize(len(new.groups), 'undeployed group')}{kept}", file=sys.stderr)
    merged = replace(
        account,
        groups=tuple(sorted((*account.groups, *new.groups), key=lambda group: group.name)),
        instance_types={**new.instance_types, **account.instance_types},
        list_prices={**new.list_prices, **account.list_prices},
        reservations={**new.reservations, **account.reservations},
        unreadable=(*account.unreadable, *new.unreadable),
    )
    return replace(snapshot, account=merged)
