{{/* The RBAC rules that the chosen gang scheduler needs. */}}
{{- define "oarlock.gangRules" -}}
{{- if eq .Values.gangScheduler "kueue" -}}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, delete]}
{{- else if eq .Values.gangScheduler "volcano" -}}
- {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [create, patch, deletecollection]}
{{- else if eq .Values.gangScheduler "coscheduling" -}}
- {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [create, patch, deletecollection]}
{{- else if ne .Values.gangScheduler "none" -}}
{{- fail (printf "gangScheduler is %q; choose none, kueue, volcano or coscheduling" .Values.gangScheduler) -}}
{{- end -}}
{{- end -}}
