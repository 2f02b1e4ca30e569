"""What is wrong with a node, from the Kubernetes API alone. Pure. Messages continue "the node ..."."""
