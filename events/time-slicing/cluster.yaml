apiVersion: v1
kind: ConfigMap
metadata: {name: nvidia-device-plugin-configs, namespace: nvidia}
data:
  default: |
    version: v1
  four: |
    version: v1
    sharing:
      timeSlicing:
        resources:
          - {name: nvidia.com/gpu, replicas: 4}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nvidia-device-plugin, namespace: nvidia}
spec:
  template:
    spec:
      containers:
        - name: nvidia-device-plugin-sidecar
          env: [{name: FALLBACK_STRATEGIES, value: "named,single"}]
          volumeMounts: [{name: available-configs, mountPath: /available-configs}]
        - name: nvidia-device-plugin-ctr
      volumes:
        - name: available-configs
          configMap: {name: nvidia-device-plugin-configs}
