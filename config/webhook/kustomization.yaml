apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- foreground_deletion.yaml
- replace.yaml
- manifests.yaml
- service.yaml
patches:
- path: selectors.yaml
