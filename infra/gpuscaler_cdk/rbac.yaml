# What gpuscaler's two functions may do in the cluster. On EKS, the stack puts each function's role in its group.
apiVersion: v1
kind: Namespace
metadata:
  name: gpuscaler
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuscaler:watch
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuscaler:reconcile
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [list]
  # The usual names of the device plugin's and the MIG manager's configuration. If yours differs, a finding names it.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [nvidia-device-plugin-configs, nvdp-nvidia-device-plugin-configs, time-slicing-config,
                    time-slicing-config-all, default-mig-parted-config, custom-mig-config]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuscaler:state
  namespace: gpuscaler
rules:
  # Kubernetes cannot limit create to a name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [state, state-dry-run]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuscaler:watch
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpuscaler:watch
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: gpuscaler:watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuscaler:reconcile
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpuscaler:reconcile
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: gpuscaler:reconcile
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuscaler:state
  namespace: gpuscaler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gpuscaler:state
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: gpuscaler:reconcile
