apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [workers.yaml]
images:
  - name: pool-stream
    newName: registry.example.com/pool-stream  # where you pushed it
    newTag: 0.1.0
configMapGenerator:
  - name: pool-stream
    files: [pool-stream.yaml]
    options:
      disableNameSuffixHash: true  # so that new rules are reloaded, and restart no pod
