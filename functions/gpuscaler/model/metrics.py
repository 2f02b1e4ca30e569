"""The CloudWatch metrics, by name. The function writes them, and the stack's alarms and dashboard read them."""

from enum import StrEnum

NAMESPACE = "gpuscaler"
DIMENSION = "cluster"


class Metric(StrEnum):
    RECONCILES = "Reconciles"
    FAILURES = "ReconcileFailures"
    PENDING_PODS = "PendingPods"
    BLOCKED_PODS = "BlockedPods"
    LONGEST_BLOCKED = "LongestBlockedSeconds"
    TO_LAUNCH = "SecondsToLaunch"
    TO_USABLE = "SecondsToUsable"
    STARTING = "NodesStarting"
    READY = "NodesReady"
    IDLE = "NodesIdle"
    UNHEALTHY = "NodesUnhealthy"
    HOURLY_COST = "HourlyCost"
    IDLE_COST = "IdleHourlyCost"
    BREAKERS = "OpenBreakers"
    COST_LIMIT = "CostLimitReached"
    FLEET_FAILING = "FleetFailing"
    STRANDED = "StrandedNodes"
    UNMATCHED = "UnmatchedInstances"
    FAILING_ACTIONS = "FailingActions"
