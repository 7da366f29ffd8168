{{- $agent := .Values.agent }}
{{- if and $agent.sentinelFile $agent.sentinelCommand }}
{{- fail "give either agent.sentinelFile or agent.sentinelCommand" }}
{{- end }}
{{- if $agent.enabled }}
# This account has no permissions. Its tokens only prove which node a pod is on.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ebb-agent
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ebb.labels" . }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ebb-agent
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ebb.labels" . }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  selector:
    matchLabels: {app.kubernetes.io/name: ebb-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ebb-agent}
      annotations: {{ toJson $agent.podAnnotations }}
    spec:
      {{- include "ebb.pod" (list . $agent) | nindent 6 }}
      serviceAccountName: ebb-agent
      # This makes /proc/1/root the node's root, and lets systemctl reach the node's systemd.
      hostPID: true
      # A step that is running gets to finish. An idle agent ends at once.
      terminationGracePeriodSeconds: 1800
      containers:
        - name: agent
          args:
            - agent
            - --host-root=/proc/1/root
            - --nats={{ include "ebb.url" . }}
            - --token-file=/etc/ebb/login/token
            {{- range $key := list "sentinelFile" "sentinelCommand" "period" "before" "reboot" "verify" }}
            {{- with get $agent $key }}
            {{- /* The kubelet would expand $(NAME) and halve $$, so each $ is doubled. */}}
            - {{ printf "--%s=%s" (kebabcase $key) . | replace "$" "$$" | quote }}
            {{- end }}
            {{- end }}
          {{- include "ebb.container" (list . $agent) | nindent 10 }}
            # The commands inherit this variable.
            - {name: PATH, value: "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
          ports:
            - {name: http, containerPort: 8080}
          securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: login, mountPath: /etc/ebb/login}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /etc/ebb/tls}
            {{- end }}
      volumes:
        - name: login
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: ebb}
        {{- with .Values.tlsSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
{{- end }}
