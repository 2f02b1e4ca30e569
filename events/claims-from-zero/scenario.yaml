version: 1
about: Two pods each claim a GPU of 20 GiB, which rules out the cheaper T4. The slices come late, and the group goes back to zero.
duration: 11m
world: [account.yaml, cluster.yaml]
machines:
  l4:
    pluginAfter: 3m
    daemons: {nvidia/dra-driver-nvidia-gpu-kubelet-plugin: well}
    slices:
      gpu.nvidia.com:
        - name: gpu-0
          attributes:
            type: {string: gpu}
            brand: {string: Nvidia}
            productName: {string: NVIDIA L4}
            architecture: {string: Ada Lovelace}
            cudaComputeCapability: {version: 8.9.0}
          capacity:
            memory: {value: 23034Mi}
steps:
  - {at: 10s, apply: deployment.yaml}
  - {at: 5m, nodes: {l4: 2}, expect: {running: [ml/asr-0, ml/asr-1]}, delete: [ml/asr-0, ml/asr-1]}
expect:
  launched: {l4: 2}
  nodes: {}
  says: [has no ResourceSlice, terminate it]
