{{/* Names do not depend on the release. A cluster may have only one ebb, and Helm refuses a second release whose objects exist. */}}

{{- define "ebb.labels" -}}
{app.kubernetes.io/name: ebb, app.kubernetes.io/instance: {{ quote .Release.Name }}, app.kubernetes.io/managed-by: {{ .Release.Service }}}
{{- end }}

{{- define "ebb.url" -}}
{{ if .Values.tlsSecret }}tls{{ else }}nats{{ end }}://ebb.{{ .Release.Namespace }}.svc:4222
{{- end }}

{{/* The fields that both pods have. It takes the root and the pod's values. */}}
{{- define "ebb.pod" -}}
{{- $root := index . 0 }}{{ $values := index . 1 -}}
# Otherwise the Service named ebb would set EBB_ variables, which ebb would read as flags.
enableServiceLinks: false
priorityClassName: {{ quote $values.priorityClassName }}
{{- with $values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with $values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The fields that both containers have. It takes the same arguments, and ends with env, which the caller may continue. */}}
{{- define "ebb.container" -}}
{{- $root := index . 0 }}{{ $values := index . 1 -}}
image: {{ required "give image.name: build the image with deploy/Dockerfile, and push it to your registry" $root.Values.image.name | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
resources: {{ toJson $values.resources }}
# /healthz answers while NATS or the cluster is away, so neither causes a restart.
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 5
  failureThreshold: 12
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
env:
  - {name: EBB_HTTP, value: ":8080"}
  {{- if $root.Values.tlsSecret }}
  - {name: NATS_CA, value: /etc/ebb/tls/ca.crt}
  {{- end }}
  {{- range $values.env }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
