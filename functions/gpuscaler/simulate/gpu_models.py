"""The instance types that have a GPU model, however EC2, NVIDIA's labels or a person spell it."""

import re
from functools import cache

from gpuscaler.aws.catalogue import bundled
from gpuscaler.model.resources import MIB

_ANY = ("", "any", "*", "-", "none", "null", "n/a", "gpu", "nvidia", "nvidia.com/gpu")


def nvidia_types() -> list[str]:
    return sorted(name for name, kind in bundled().types.items() if kind.maker == "NVIDIA")


@cache
def types_with(models: str) -> tuple[str, ...] | None:
    """Return the types that have any of some models, such as `T4` or `NVIDIA-A100-SXM4-80GB|H100`. None means any."""
    if (text := models.strip().lower()) in _ANY:
        return None
    choices = [choice.strip() for choice in re.split(r"[|,;/]| or ", text)]
    return tuple(name for name in nvidia_types() if any(_has(name, choice) for choice in choices))


def _has(instance_type: str, model: str) -> bool:
    """Return whether the type has the model, with at least the memory that the model's name gives."""
    kind, words = bundled().types[instance_type], set(re.findall(r"[a-z0-9]+", model))
    if "a10" in words:
        words.add("a10g")
    memory = re.search(r"(?<![a-z0-9])([0-9]{1,4}) ?g(i?b|i)?(?![a-z0-9])", model)
    return model == instance_type or (
        set(kind.model.lower().split()) - {"server"} <= words
        and "mig" not in words
        and (not memory or kind.device_memory_mib * MIB >= int(memory[1]) * 0.99e9)
    )
