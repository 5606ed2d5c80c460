# For Flux 2.7 and later. Merge the patch into the kustomization.yaml that installs Flux. See docs/tasks/gitops.md.
# Without it, a new commit waits until the health check of the last one has timed out.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- gotk-components.yaml
patches:
- target: {kind: Deployment, name: kustomize-controller}
  patch: |
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: --feature-gates=CancelHealthCheckOnNewRevision=true}
