"""What a deployment is made of, worked out without CDK: the pools and the RBAC manifest."""
