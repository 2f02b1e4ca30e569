"""Tell whether a node would have no driver for its accelerators."""

import re

from gpuscaler.model.dra_drivers import ACCELERATOR_DRIVERS
from gpuscaler.model.reason import Reason
from gpuscaler.model.role import Role
from gpuscaler.model.why import Why
from gpuscaler.predict.draft import NodeDraft

_INSTALLER = re.compile(r"(nvidia|gpu|neuron).*(driver|kmod|installer)")
_NAMES = {"AWS": "Neuron"}


def why_no_driver(node: NodeDraft) -> Why | None:
    """Say that the image is known to lack the driver, unless something may install one or a node has shown devices."""
    maker, daemons = node.instance_type.maker, node.cluster.daemon_sets
    proven = node.proven or any(run.driver in ACCELERATOR_DRIVERS.values() for run in node.observed_devices)
    if (family := node.instance_type.name.partition(".")[0]) in node.bootstrap.lacks_drivers and not proven:
        return Why(
            Reason.IMAGE_LACKS_DRIVER,
            f"would never get its devices: the NVIDIA driver of its {node.bootstrap.image} image is too old for "
            f"{family}; use the newest AL2023 NVIDIA image, or another family",
        )
    if maker not in node.bootstrap.lacks_drivers or proven or node.builds_driver:
        return None
    if any(
        daemon.role is Role.OTHER and _INSTALLER.search(daemon.name) and not node.why_not(daemon) for daemon in daemons
    ):
        return None
    # Until its first GPU node, an operator shows only its NFD, and not whether it will install a driver.
    if any(daemon.is_operators_nfd for daemon in daemons) and not any(daemon.is_operand for daemon in daemons):
        return None
    name = _NAMES.get(maker, maker)
    return Why(
        Reason.IMAGE_LACKS_DRIVER,
        f"would never get its devices: its {node.bootstrap.image} image has no {name} driver, and nothing installs "
        f"one; use the image's {name} variant",
    )
