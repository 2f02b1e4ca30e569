apiVersion: v1
kind: Pod
metadata: {name: notebook, namespace: ml}
spec:
  containers:
    - name: main
      image: registry.example.com/notebook:1
      resources:
        requests: {cpu: 1, memory: 4Gi}
        limits: {nvidia.com/gpu: 1}
