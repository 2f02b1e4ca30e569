"""Write a group's tags. Each call keeps the tag that lists ours correct, so a crash between calls loses none."""

from gpuscaler.aws.clients import Aws, aws_errors, batches
from gpuscaler.model.actions import Tag
from gpuscaler.model.group import Group
from gpuscaler.model.own_tags import mark_for, own_tags
from gpuscaler.model.well_known import OWN_TAGS_TAG

_TAGS_A_CALL = 25


def write_tags(aws: Aws, group: Group, action: Tag) -> None:
    ours = {key: value for key, value in own_tags(group.tags).items() if key not in action.delete}
    in_the_end = own_tags(group.tags | action.set)
    changes = [(key, value) for key, value in action.set.items() if key != OWN_TAGS_TAG]
    with aws_errors(f"tagging group {group.name}"):
        for keys in batches(sorted(action.delete, key=lambda key: key == OWN_TAGS_TAG), _TAGS_A_CALL):
            aws.autoscaling.delete_tags(
                Tags=[{"ResourceId": group.name, "ResourceType": "auto-scaling-group", "Key": key} for key in keys]
            )
        for batch in batches(changes, _TAGS_A_CALL - 1) or [[]] * bool(action.set):
            ours |= {key: value for key, value in batch if key in in_the_end}
            mark = [(OWN_TAGS_TAG, mark_for(ours))] if OWN_TAGS_TAG in action.set else []
            aws.autoscaling.create_or_update_tags(
                Tags=[
                    {
                        "ResourceId": group.name,
                        "ResourceType": "auto-scaling-group",
                        "Key": key,
                        "Value": value,
                        "PropagateAtLaunch": False,
                    }
                    for key, value in (*batch, *mark)
                ]
            )
