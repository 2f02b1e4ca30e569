"""Diagnose a node from the Kubernetes API alone, with no I/O. Messages continue "the node ..."."""
