{{- $server := .Values.server -}}
apiVersion: apps/v1
{{- /* A drain leaves the pod of a DaemonSet where it is. */}}
kind: {{ if $server.node }}DaemonSet{{ else }}StatefulSet{{ end }}
metadata:
  name: ebb
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ebb.labels" . }}
spec:
  {{- if not $server.node }}
  replicas: 1
  serviceName: ebb
  # Otherwise an upgrade could not replace a pod that is not ready.
  podManagementPolicy: Parallel
  {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/name: ebb}
  template:
    metadata:
      # The second label makes the pod leave a node last.
      labels: {app.kubernetes.io/name: ebb, app.kubernetes.io/part-of: ebb}
      annotations: {{ toJson $server.podAnnotations }}
    spec:
      {{- include "ebb.pod" (list . $server) | nindent 6 }}
      {{- with $server.node }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchFields: [{key: metadata.name, operator: In, values: [{{ quote . }}]}]
      {{- end }}
      serviceAccountName: ebb
      terminationGracePeriodSeconds: 10
      securityContext: {{ toJson $server.podSecurityContext }}
      containers:
        - name: ebb
          args:
            - serve
            - --cluster=kubernetes
            - --config=/etc/ebb/policy/policy.yaml
            - --listen=:4222
            - --data=/var/lib/ebb
            {{- if $server.api }}
            - --api
            {{- end }}
            {{- if .Values.agent.enabled }}
            - --agent-identity={{ .Release.Namespace }}/ebb-agent
            {{- end }}
            {{- if .Values.tlsSecret }}
            - --tls-cert=/etc/ebb/tls/tls.crt
            - --tls-key=/etc/ebb/tls/tls.key
            {{- end }}
          {{- include "ebb.container" (list . $server) | nindent 10 }}
            # The commands that 'kubectl exec' runs get these variables too.
            - {name: EBB_SECRETS, value: /var/lib/ebb/secrets}
            {{- if .Values.tlsSecret }}
            - {name: NATS_URL, value: {{ include "ebb.url" . | quote }}}
            {{- end }}
            - name: EBB_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
          ports:
            - {name: nats, containerPort: 4222}
            - {name: http, containerPort: 8080}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/ebb}
            # With a subPath, the file would not follow changes to the ConfigMap.
            - {name: policy, mountPath: /etc/ebb/policy}
            {{- if .Values.policySecret }}
            - {name: policy-secret, mountPath: /etc/ebb/secrets}
            {{- end }}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /etc/ebb/tls}
            {{- end }}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: ebb}}
        - {name: policy, configMap: {name: ebb-policy}}
        {{- with .Values.policySecret }}
        - {name: policy-secret, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: ebb
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ebb.labels" . }}
spec:
  selector: {app.kubernetes.io/name: ebb}
  # The Service stays reachable while ebb is not ready, so that requests can be stored and status can say what is wrong.
  publishNotReadyAddresses: true
  ports:
    - {name: nats, port: 4222}
    - {name: http, port: 8080}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ebb
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ebb.labels" . }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.storage.size }}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ebb-policy
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ebb.labels" . }}
data:
  # The last line tells ebb that the file is whole, so that it accepts a policy with fewer limits.
  policy.yaml: |
    {{- toYaml .Values.policy | nindent 4 }}
    ...
---
# Some clusters, such as GKE's, admit a pod of a system priority class only in a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: ebb-critical-pods
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ebb.labels" . }}
spec:
  # Each node has an agent, so the limit is above the size of any cluster.
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
