{{- $labels := include "logtopic.labels" . | fromYaml }}
{{- $name := include "logtopic.name" . | trimSuffix "-operator" }}

{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-operator
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge dict $labels .labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "logtopic.selector" $ | nindent 6 }}
  podMetricsEndpoints:
    - { port: metrics, interval: {{ .interval | quote }} }
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-brokers
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge dict $labels .labels | toYaml | nindent 4 }}
spec:
  namespaceSelector:
    {{- if $.Values.watchNamespaces }}
    matchNames: {{ toJson $.Values.watchNamespaces }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: logtopic
      app.kubernetes.io/component: broker
  podTargetLabels: [logtopic.dev/broker-set]
  podMetricsEndpoints:
    - { port: metrics, interval: {{ .interval | quote }} }
{{- end }}
{{- end }}

{{- with $alerts := .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $rules := list }}
{{- range (first ($.Files.Get "files/alerts.yaml" | fromYaml).groups).rules }}
{{- if $alerts.runbookUrl }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $alerts.runbookUrl (lower .alert)) }}
{{- end }}
{{- if not (has .alert $alerts.without) }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}-alerts
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge dict $labels .labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: logtopic
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{- merge dict $labels .labels | toYaml | nindent 4 }}
data:
  logtopic.json: | {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
