apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "logtopic.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "logtopic.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels: {{- include "logtopic.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "logtopic.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "9481" }}
      {{- with merge dict .Values.podAnnotations (ternary $scrape dict .Values.monitoring.scrapeAnnotations) }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "logtopic.name" . }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: operator
          image: {{ include "logtopic.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - {{ printf "--broker-image=%s" (include "logtopic.image" .) | quote }}
            - --broker-pull-policy={{ .Values.image.pullPolicy }}
            - --lease={{ .Release.Namespace }}/{{ include "logtopic.name" . }}
            - --max-concurrent-upgrades={{ .Values.maxConcurrentUpgrades }}
            - --log-level={{ .Values.logLevel }}
            - --host=all
            {{- if .Values.monitoring.scrapeAnnotations }}
            - --scrape-annotations
            {{- end }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
          ports:
            - { name: metrics, containerPort: 9481 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      # A standby must not die with the one that works. Pods of an earlier version are on their way out.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "logtopic.selector" . | nindent 14 }}
      {{- /* Left to itself, Kubernetes waits five minutes before it replaces the pod of a dead node. */}}
      {{- $tolerations := .Values.tolerations | default list }}
      {{- $given := list }}
      {{- range $tolerations }}{{ $given = append $given .key }}{{ end }}
      {{- range list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable" }}
      {{- if not (has . $given) }}
      {{- $tolerations = append $tolerations (dict "key" . "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 0) }}
      {{- end }}
      {{- end }}
      tolerations: {{- toYaml $tolerations | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
