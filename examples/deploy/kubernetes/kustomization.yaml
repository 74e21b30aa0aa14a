# A pool of three indexers, one host and two gateways. docs/deployment.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: usher
resources:
  - host.yaml
  - indexers.yaml
  - gateway.yaml

images:
  - name: ipni-usher
    # newName: your registry's name for the image of ../Dockerfile
    newTag: 0.3.0

# The config and its policies share a ConfigMap, so that they change together.
configMapGenerator:
  - name: usher
    files:
      - config.json
      # - mine.wasm, and then "Module": "mine.wasm" in the config
    options:
      # Under the same name, a change reaches the running pods and restarts none.
      disableNameSuffixHash: true

patches:
  - path: confinement.yaml
    target:
      kind: Deployment|StatefulSet
