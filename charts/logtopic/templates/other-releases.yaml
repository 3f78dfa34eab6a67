{{- /* Makes no object. It stops an install that would collide with another release, and says what to do. */}}

{{- if .Values.replicaCount }}
{{- range (lookup "apps/v1" "Deployment" "" "").items }}
{{- $labels := .metadata.labels | default dict }}
{{- $isOperator := and (eq (get $labels "app.kubernetes.io/name") "logtopic") (eq (get $labels "app.kubernetes.io/component") "operator") }}
{{- $isOurs := and (eq .metadata.namespace $.Release.Namespace) (eq .metadata.name (include "logtopic.name" $)) }}
{{- if and $isOperator (not $isOurs) .spec.replicas (not .metadata.deletionTimestamp) }}
{{- $theirs := list }}
{{- range .spec.template.spec.containers }}{{ range .args }}
{{- if hasPrefix "--watch-namespace=" . }}{{ $theirs = append $theirs (trimPrefix "--watch-namespace=" .) }}{{ end }}
{{- end }}{{ end }}
{{- $overlap := or (not $theirs) (not $.Values.watchNamespaces) }}
{{- range $theirs }}{{ if has . $.Values.watchNamespaces }}{{ $overlap = true }}{{ end }}{{ end }}
{{- if $overlap }}
{{- fail (printf "\n\nThe operator %s in namespace %s already manages %s, and two would undo each other's work.\nUpgrade its release instead of adding one, or give each release watchNamespaces that the other does not have." .metadata.name .metadata.namespace (join ", " $theirs | default "every namespace")) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if .Values.crds.install }}
{{- $names := list "logtopics.logtopic.dev" "logpartitions.logtopic.dev" }}
{{- range $names }}
{{- with lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" . }}
{{- $notes := .metadata.annotations | default dict }}
{{- $release := get $notes "meta.helm.sh/release-name" }}
{{- $namespace := get $notes "meta.helm.sh/release-namespace" }}
{{- if or (ne $release $.Release.Name) (ne $namespace $.Release.Namespace) }}
{{- $owner := ternary (printf "belongs to the release %s in namespace %s" $release $namespace) "was not installed by Helm" (ne $release "") }}
{{- $crds := printf "--overwrite crd %s" (join " " $names) }}
{{- fail (printf "\n\nThe CRD %s %s. Do not delete it: that deletes every topic.\nTo leave the CRDs to their owner, add: --set crds.install=false\nIf that is gone, hand them to this release, and try again:\n  kubectl annotate %s meta.helm.sh/release-name=%s meta.helm.sh/release-namespace=%s\n  kubectl label %s app.kubernetes.io/managed-by=Helm" .metadata.name $owner $crds $.Release.Name $.Release.Namespace $crds) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
