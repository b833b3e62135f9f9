apiVersion: v1
kind: Namespace
metadata:
  name: asyncmr
  labels:
    pod-security.kubernetes.io/enforce: restricted
