{{- $name := include "logtopic.name" . }}
{{- $clusterName := include "logtopic.clusterName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "logtopic.labels" . | nindent 4 }}
---
# What the operator does where topics are. It deletes a claim only to replace a broker, and no Service or role, but
# clusters that run the OwnerReferencesPermissionEnforcement plugin let only those who may delete an object change its
# owners.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  labels: {{- include "logtopic.labels" . | nindent 4 }}
rules:
  # It writes only those that programs create, where a host has createdTopics.
  - apiGroups: [logtopic.dev]
    resources: [logtopics]
    verbs: [get, list, watch, create, update, delete]
  # It never writes a LogPartition's status, but can only grant brokers a right that it holds.
  - apiGroups: [logtopic.dev]
    resources: [logtopics/status, logpartitions/status]
    verbs: [update]
  - apiGroups: [logtopic.dev]
    resources: [logpartitions]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: ['']
    resources: [services, serviceaccounts, configmaps]
    verbs: [get, list, watch, create, update, delete]
  # By name: each broker set's keys and certificate, and each topic's connection Secret. It cannot list them.
  - apiGroups: ['']
    resources: [secrets]
    verbs: [get, create, update, delete]
  # Only to grant it: an archive knows its owner by the namespace's UID.
  - apiGroups: ['']
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: ['']
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: ['']
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: ['']
    resources: [pods/eviction, events]
    verbs: [create]
{{- range .Values.watchNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $clusterName }}
  namespace: {{ . | quote }}
  labels: {{- include "logtopic.labels" $ | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }} }
{{ include "logtopic.subjects" $ }}
{{- else }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
  labels: {{- include "logtopic.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }} }
{{ include "logtopic.subjects" . }}
{{- end }}
---
# Nodes tell each broker's zone and whether it is down, and storage classes whether a volume can grow.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}-topology
  labels: {{- include "logtopic.labels" . | nindent 4 }}
rules:
  - apiGroups: ['']
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}-topology
  labels: {{- include "logtopic.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}-topology }
{{ include "logtopic.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "logtopic.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "logtopic.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-lease }
{{ include "logtopic.subjects" . }}
