"""Run one reconcile: take the lease, observe, decide and act."""
