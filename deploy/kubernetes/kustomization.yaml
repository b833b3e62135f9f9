# See "Kubernetes" in docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: asyncmr

resources:
  - namespace.yaml
  - master.yaml
  - workers.yaml
  - network-policy.yaml
  # A pod from which to submit jobs.
  # - client.yaml
  # With a metrics adapter installed. Remove `replicas` from workers.yaml too.
  # - autoscaler.yaml

images:
  - name: asyncmr
    newName: registry.example.com/asyncmr
    newTag: 0.1.0

# ASYNCMR_TOKEN and the object store's variables. The file is yours to write: there is no default token.
secretGenerator:
  - name: asyncmr
    envs: [secrets.env]
