apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpu-20gi, namespace: ml}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            selectors:
              - cel:
                  expression: device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('20Gi')) >= 0
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: asr, namespace: ml}
spec:
  replicas: 2
  selector:
    matchLabels: {app: asr}
  template:
    metadata:
      labels: {app: asr}
    spec:
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: gpu-20gi}
      containers:
        - name: main
          image: registry.example.com/asr:1
          resources:
            requests: {cpu: 1, memory: 4Gi}
            claims: [{name: gpu}]
