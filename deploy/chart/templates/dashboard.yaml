{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: tracer-dashboard
  namespace: {{ .Values.dashboard.namespace | default (include "tracer.namespace" .) | quote }}
  labels:
    {{- include "tracer.labels" .Values.dashboard.labels | nindent 4 }}
data:
  tracer.json: |
    {{- .Files.Get "files/dashboard.json" | required "the chart lacks files/dashboard.json" | nindent 4 }}
{{- end }}
