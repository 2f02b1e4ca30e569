apiVersion: apps/v1
kind: Deployment
metadata: {name: serve, namespace: ml}
spec:
  replicas: 2
  template:
    metadata:
      labels: {app: serve}
    spec:
      containers:
        - name: main
          image: registry.example.com/serve:1
          resources:
            limits: {cpu: 500m, memory: 2Gi, nvidia.com/gpu: 1}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: serve, namespace: ml}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: serve}
