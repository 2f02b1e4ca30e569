# The cluster's name: on EKS its own name, and everywhere the value of the groups' gpuscaler:cluster tag.
cluster: example

# Decide and log, but resize nothing. Remove this line when the plans look right.
dryRun: true

# For a cluster that is not on EKS: the name or complete ARN of a secret that holds its kubeconfig.
# kubeconfigSecret: gpuscaler/example/kubeconfig

# stack:
#   region: eu-west-1
#   alarms:
#     emails: [platform@example.com]
#   network:    # for an API server that the internet cannot reach
#     vpc: vpc-0123456789abcdef0
#     subnets: [subnet-0123456789abcdef0, subnet-0123456789abcdef1]
#     clusterSecurityGroup: sg-0123456789abcdef0
#   watchMemory: 256    # more memory is also more CPU, so a pod reaches the queue sooner
