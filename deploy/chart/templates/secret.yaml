# The first agent fills this with the authority that agents trust each other by, and the others read it.
# It is listed here so that it is deleted with the rest.
apiVersion: v1
kind: Secret
metadata:
  name: tracer-ca
  namespace: {{ include "tracer.namespace" . | quote }}
