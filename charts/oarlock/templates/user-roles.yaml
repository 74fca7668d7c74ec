{{- if .Values.aggregateRoles }}
{{- $view := "- {apiGroups: [oarlock.dev], resources: [trainingjobs, trainingjobs/status, trainingjobs/scale], verbs: [get, list, watch]}" }}
{{- $edit := "- {apiGroups: [oarlock.dev], resources: [trainingjobs, trainingjobs/scale], verbs: [create, update, patch, delete, deletecollection]}" }}
{{- /* Kubernetes adds view to edit, and edit to admin. */}}
{{- range $role, $rules := dict "view" $view "edit" $edit }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "oarlock.fullname" $ }}-{{ $role }}
  labels:
    {{- include "oarlock.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  {{ $rules }}
{{- end }}
{{- end }}
