apiVersion: apps/v1
kind: Deployment
metadata: {name: embed, namespace: ml}
spec:
  replicas: 1
  template:
    spec:
      containers:
        - name: main
          image: registry.example.com/embed:1
          resources:
            limits: {cpu: 500m, memory: 2Gi, nvidia.com/gpu: 1}
