apiVersion: v1
kind: Namespace
metadata:
  name: crewline
  labels:
    # Every pod meets `restricted` but execution's, for the reasons in patches/sandbox.yaml.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: restricted
