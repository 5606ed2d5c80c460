---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: mutating-webhook-configuration
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: webhook-service
      namespace: system
      path: /mutate-cluster-x-k8s-io-v1beta2-machine
  failurePolicy: Ignore
  matchPolicy: Equivalent
  name: create.machine.interlock.cluster.x-k8s.io
  rules:
  - apiGroups:
    - cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - CREATE
    resources:
    - machines
  sideEffects: None
  timeoutSeconds: 5
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: validating-webhook-configuration
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: webhook-service
      namespace: system
      path: /validate-cluster-x-k8s-io-v1beta2-machine
  failurePolicy: Ignore
  matchPolicy: Equivalent
  name: delete.machine.interlock.cluster.x-k8s.io
  rules:
  - apiGroups:
    - cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - DELETE
    resources:
    - machines
  sideEffects: None
  timeoutSeconds: 5
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: webhook-service
      namespace: system
      path: /validate-lifecyclepolicy
  failurePolicy: Fail
  name: validation.lifecyclepolicy.interlock.cluster.x-k8s.io
  rules:
  - apiGroups:
    - interlock.cluster.x-k8s.io
    apiVersions:
    - v1alpha1
    operations:
    - CREATE
    - UPDATE
    resources:
    - lifecyclepolicies
  sideEffects: None
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: webhook-service
      namespace: system
      path: /validate-machinehook
  failurePolicy: Fail
  name: validation.machinehook.interlock.cluster.x-k8s.io
  rules:
  - apiGroups:
    - interlock.cluster.x-k8s.io
    apiVersions:
    - v1alpha1
    operations:
    - CREATE
    - UPDATE
    resources:
    - machinehooks
  sideEffects: None
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: webhook-service
      namespace: system
      path: /validate-machinemaintenance
  failurePolicy: Fail
  name: validation.machinemaintenance.interlock.cluster.x-k8s.io
  rules:
  - apiGroups:
    - interlock.cluster.x-k8s.io
    apiVersions:
    - v1alpha1
    operations:
    - CREATE
    - UPDATE
    resources:
    - machinemaintenances
  sideEffects: None
