# What bubblewrap needs from a pod. It needs no capability and no root, but it must make namespaces
# and mounts, which the runtime's seccomp and AppArmor profiles forbid, and mount a new /proc, which
# the kernel refuses while parts of the old one are masked. `hostUsers: false` maps the pod's users
# to ids that own nothing on the node. A pod that can't run the sandbox stays unready.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: execution
spec:
  template:
    spec:
      hostUsers: false
      containers:
        - name: crewline
          securityContext:
            procMount: Unmasked
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
