# Everything in one namespace, with one replica of each service and no TLS.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: crewline

resources: [../../base]
components:
  - ../../components/servers
  - ../../components/monitoring

images:
  - {name: crewline, newName: crewline, newTag: 0.2.0}
  - {name: crewline-execution, newName: crewline, newTag: 0.2.0}

patches:
  - target: {kind: HorizontalPodAutoscaler}
    patch: '[{"op": "replace", "path": "/spec/minReplicas", "value": 1}]'
