version: 1
about: >-
  A bad driver makes the system pods crash-loop on every node of one group, though each is Ready and shows its GPU.
  Each node is drained and ended. After three the breaker opens, and the pod settles in another group.
duration: 85m
world: [account.yaml, cluster.yaml]
machines:
  system:
    devices: {}
    daemons: &well {kube-system/kube-proxy: well, kube-system/aws-node: well, kube-system/ebs-csi-node: well}
  l4: {daemons: *well}
  t4:
    daemons: {kube-system/kube-proxy: crashing, kube-system/aws-node: crashing, kube-system/ebs-csi-node: crashing}
steps:
  - {at: 10s, apply: deployment.yaml}
expect:
  launched: {t4: 3, l4: 1}
  nodes: {system: 1, l4: 1}
  running: [ml/embed-*]
  says: [3 system pods crash-looping, 3 nodes fail in a row]
