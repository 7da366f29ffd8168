# These are the permissions of deploy/kubernetes/rbac.yaml, which gives the reason for each.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ebb
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ebb.labels" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ebb
  labels: {{ include "ebb.labels" . }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments, csinodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [resourcequotas, namespaces], verbs: [list, watch]}
  # The admission policy below allows only dry runs.
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  {{- if .Values.rbac.surge }}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  {{- end }}
  {{- if .Values.agent.enabled }}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ebb
  labels: {{ include "ebb.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ebb}
subjects:
  - {kind: ServiceAccount, name: ebb, namespace: {{ quote .Release.Namespace }}}
---
# The record of a deployed ebb is in the namespace default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ebb
  namespace: default
  labels: {{ include "ebb.labels" . }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [ebb-deployed], verbs: [get, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ebb
  namespace: default
  labels: {{ include "ebb.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ebb}
subjects:
  - {kind: ServiceAccount, name: ebb, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ebb-dry-runs-only
  labels: {{ include "ebb.labels" . }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - {name: is-ebb, expression: "request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:ebb'"}
  validations:
    - {expression: "has(request.dryRun) && request.dryRun", message: ebb may create pods only in dry runs}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ebb-dry-runs-only
  labels: {{ include "ebb.labels" . }}
spec:
  policyName: ebb-dry-runs-only
  validationActions: [Deny]
