# This file grants all the permissions that ebb needs in Kubernetes.
apiVersion: v1
kind: Namespace
metadata:
  name: ebb
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ebb
  namespace: ebb
---
# RBAC cannot limit the creation of pods to dry runs, so this policy does. It needs Kubernetes 1.30 or later.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ebb-dry-runs-only
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - {name: is-ebb, expression: "request.userInfo.username == 'system:serviceaccount:ebb:ebb'"}
  validations:
    - {expression: "has(request.dryRun) && request.dryRun", message: ebb may create pods only in dry runs}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ebb-dry-runs-only
spec:
  policyName: ebb-dry-runs-only
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ebb
rules:
  # To cordon, to set the DrainScheduled condition, and to write the result of a drain that a label asked for.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # To move pods. Only a forced drain deletes one.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # To write events on nodes, in the namespace default, and on pods, in theirs.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To release a pod from its ReplicaSet, and put it back. Only a surge needs it.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # To know how many pods each workload wants, and can spare.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # To wait for volumes to detach.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  # To tell which nodes a pod's volumes could follow it to.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch]
  # To ask admission, in a dry run, whether it would refuse a pod's replacement.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  # To check a replacement against quotas, affinity across namespaces, and the nodes' limits on volumes.
  - apiGroups: [""]
    resources: [resourcequotas, namespaces]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ebb
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ebb}
subjects:
  - {kind: ServiceAccount, name: ebb, namespace: ebb}
---
# A deployed ebb records its pauses and limits in this Lease. 'ebb drain --cluster' reads them, and needs only get.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ebb-deployed
  namespace: default
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ebb-deployed]
    verbs: [get, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ebb-deployed
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ebb-deployed}
subjects:
  - {kind: ServiceAccount, name: ebb, namespace: ebb}
