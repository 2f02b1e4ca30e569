"""Describe the pools of a settings file as AWS would after a deploy, for the parsers that read real groups."""

import base64
from collections.abc import Collection

from gpuscaler.aws.replies import Replies
from gpuscaler.deploy.pool_layout import PoolLaunch, lay_out, reaches_instances
from gpuscaler.deploy.pool_template import launch_data
from gpuscaler.deploy.pool_user_data import image_parameter
from gpuscaler.errors import InputError
from gpuscaler.model.pool_settings import PoolSettings
from gpuscaler.model.settings import Settings
from gpuscaler.parsing.fields import Json


def pool_replies(settings: Settings, deployed: Collection[str] = ()) -> Replies:
    """Return the pools' launch templates, and their groups at zero, except the groups that `deployed` names."""
    if not settings.pools:
        raise InputError("--pools needs --config with a settings file that has pools")
    if not settings.cluster:
        raise InputError("cluster: the settings should name it, since the names of the pools' groups begin with it")
    replies = Replies()
    for name, pool in settings.pools.items():
        try:
            layout = lay_out(settings.cluster, name, pool)
        except InputError as error:
            raise InputError(f"pools.{name[:80]}: {error}") from None
        tags = [
            {"Key": key, "Value": value, "PropagateAtLaunch": reaches_instances(key)}
            for key, value in (settings.stack.tags | layout.tags).items()
        ]
        for launch in layout.launches:
            template = f"{name}-{launch.kind.name}"
            replies.templates.append(
                {"LaunchTemplateName": template, "VersionNumber": 1, "LaunchTemplateData": _data(pool, launch)}
            )
            replies.groups += [
                {
                    "AutoScalingGroupName": group,
                    "MinSize": 0,
                    "MaxSize": pool.max_size,
                    "DesiredCapacity": 0,
                    "AvailabilityZones": [zone],
                    "LaunchTemplate": {"LaunchTemplateName": template, "Version": "1"},
                    "Tags": tags,
                }
                for zone, group in launch.groups.items()
                if group not in deployed
            ]
    return replies


def _data(pool: PoolSettings, launch: PoolLaunch) -> Json:
    return launch_data(pool, launch) | {
        "ImageId": pool.image_id or f"resolve:ssm:{image_parameter(pool, launch.kind)}",
        "UserData": base64.b64encode(launch.user_data.encode()).decode(),
    }
