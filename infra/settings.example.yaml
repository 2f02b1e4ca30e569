# The cluster's name: on EKS its own name, and everywhere the value of the groups' gpuscaler:cluster tag.
cluster: example

# Decide and log, but resize nothing. Remove this line when the plans look right.
dryRun: true

# For a cluster that is not on EKS: the name or complete ARN of a secret that holds its kubeconfig.
# kubeconfigSecret: gpuscaler/example/kubeconfig
