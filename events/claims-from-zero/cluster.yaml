apiVersion: apps/v1
kind: DaemonSet
metadata: {name: dra-driver-nvidia-gpu-kubelet-plugin, namespace: nvidia}
spec:
  template:
    metadata:
      labels: {dra-driver-nvidia-gpu-component: kubelet-plugin}
    spec:
      tolerations: [{operator: Exists}]
      containers:
        - {name: compute-domains, image: dra-driver-nvidia-gpu:v0.4.0}
        - {name: gpus, image: dra-driver-nvidia-gpu:v0.4.0}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  selectors:
    - cel:
        expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'
