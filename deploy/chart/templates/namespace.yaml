{{- if include "tracer.ownsNamespace" . }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "tracer.namespace" . | quote }}
  labels:
    {{- include "tracer.labels" .Values.namespace.labels | nindent 4 }}
    {{- with .Values.namespace.podSecurity }}
    # Of the Pod Security levels, only `privileged` admits the host's network and PID namespaces.
    {{- range $mode, $level := . }}
    pod-security.kubernetes.io/{{ $mode }}: {{ $level }}
    {{- end }}
    {{- end }}
{{- end }}
