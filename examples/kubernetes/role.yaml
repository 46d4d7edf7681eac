# All that validate-serving needs, within one namespace:
#   kubectl apply --namespace NAMESPACE -f role.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: validate-serving
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: validate-serving
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # kubectl connects by WebSocket (get) and falls back to SPDY (create); newer clusters ask for both.
  - apiGroups: [""]
    resources: [pods/exec, pods/portforward]
    verbs: [get, create]
  # Only events tell why a volume does not mount, and that an autoscaler is adding a node.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: validate-serving
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: validate-serving
subjects:
  - kind: ServiceAccount
    name: validate-serving
