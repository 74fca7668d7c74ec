apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "oarlock.fullname" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "oarlock.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "oarlock.fullname" . }}
  labels: {{- include "oarlock.labels" . | nindent 4 }}
rules:
  # delete is for ttlSecondsAfterFinished.
  - {apiGroups: [oarlock.dev], resources: [trainingjobs], verbs: [list, watch, delete]}
  - {apiGroups: [oarlock.dev], resources: [trainingjobs/status], verbs: [update, patch]}
  # Some clusters ask for this before an object may name the job as its blocking owner.
  - {apiGroups: [oarlock.dev], resources: [trainingjobs/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  # Reports, where the operator cannot reach a pod directly.
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [""], resources: [services], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  # list finds out why a volume is not made or mounted.
  - {apiGroups: [""], resources: [events], verbs: [create, list]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  {{- include "oarlock.gangRules" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "oarlock.fullname" . }}
  labels: {{- include "oarlock.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "oarlock.fullname" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "oarlock.fullname" . }}, namespace: {{ .Release.Namespace }}}
