{{- if .Values.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tracer
  namespace: {{ include "tracer.namespace" . | quote }}
  labels:
    {{- include "tracer.labels" .Values.alerts.labels | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | required "the chart lacks files/alerts.yaml" | nindent 2 }}
{{- end }}
