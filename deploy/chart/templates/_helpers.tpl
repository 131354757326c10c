{{- define "tracer.namespace" -}}
{{ .Values.namespace.name | default .Release.Namespace }}
{{- end }}

{{/* Not empty if the chart makes the namespace. */}}
{{- define "tracer.ownsNamespace" -}}
{{ if and .Values.namespace.create (ne (include "tracer.namespace" .) .Release.Namespace) }}true{{ end }}
{{- end }}

{{/* A map with each value as a string. A values file gives whole numbers as floats. */}}
{{- define "tracer.strings" -}}
{{- $strings := dict }}
{{- range $key, $value := . }}
{{- $_ := set $strings $key (toString (ternary (int64 $value) $value (kindIs "float64" $value))) }}
{{- end }}
{{- toYaml $strings }}
{{- end }}

{{/* These labels and the chart's own, which selectors rely on. */}}
{{- define "tracer.labels" -}}
{{ include "tracer.strings" (merge (dict "app.kubernetes.io/name" "tracer") (default dict .)) }}
{{- end }}

{{/*
A variable of the agent, from: name, value, the agent's default, an example.
At its default it is only a comment, so that applying the manifest keeps what `kubectl set env` has set.
*/}}
{{- define "tracer.setting" -}}
{{- if eq (toString (index . 1)) (index . 2) -}}
# - name: {{ index . 0 }}
#   value: {{ index . 3 | quote }}
{{- else -}}
- name: {{ index . 0 }}
  value: {{ index . 1 | toString | quote }}
{{- end }}
{{- end }}

{{/* The kubelet evicts a pod whose volume outgrows its limit, so the limit leaves ample room. */}}
{{- define "tracer.historyLimit" -}}
{{- $size := .Values.history.size }}
{{- $mebibytes := mul (regexFind "^[0-9]+" $size) (ternary 1024 1 (hasSuffix "Gi" $size)) -}}
{{ add (mul 2 $mebibytes) 16 }}Mi
{{- end }}
