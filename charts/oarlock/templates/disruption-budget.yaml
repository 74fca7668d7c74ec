{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "oarlock.fullname" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "oarlock.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "oarlock.selectorLabels" . | nindent 6 }}
{{- end }}
