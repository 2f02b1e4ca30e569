"""The part that a DaemonSet plays in bringing a node's devices up."""

from enum import StrEnum


class Role(StrEnum):
    """The component of the device software stack that a DaemonSet or pod runs."""

    OTHER = ""
    NFD = "Node Feature Discovery"
    DRIVER = "driver"
    TOOLKIT = "container toolkit"
    VALIDATOR = "validator"
    PLUGIN = "device plugin"
    GFD = "GPU Feature Discovery"
    MPS = "MPS daemon"
    MIG_MANAGER = "MIG manager"
    AMD_PLUGIN = "AMD device plugin"
    NEURON_PLUGIN = "Neuron device plugin"
    GAUDI_PLUGIN = "Gaudi device plugin"
    DRA_DRIVER = "DRA driver"
    EFA_PLUGIN = "EFA device plugin"


DEVICE_PLUGINS = (Role.PLUGIN, Role.AMD_PLUGIN, Role.NEURON_PLUGIN, Role.GAUDI_PLUGIN)
