apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
images:
  - name: rabbit-qps
    newName: registry.example.com/rabbit-qps
    newTag: dev
