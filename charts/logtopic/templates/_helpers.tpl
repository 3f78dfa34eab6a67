{{- define "logtopic.name" -}}
{{ .Release.Name | trunc 54 | trimSuffix "-" }}-operator
{{- end }}

{{/* Cluster-wide objects carry the namespace, so that releases of one name in two namespaces do not collide. */}}
{{- define "logtopic.clusterName" -}}
{{ include "logtopic.name" . }}-{{ .Release.Namespace }}
{{- end }}

{{- define "logtopic.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "logtopic.selector" -}}
app.kubernetes.io/name: logtopic
app.kubernetes.io/component: operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "logtopic.labels" -}}
{{ include "logtopic.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "logtopic.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "logtopic.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
