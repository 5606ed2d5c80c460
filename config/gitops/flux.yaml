# Health checks for Flux 2.5 and later. Merge the spec into the Kustomization that applies a Cluster's pools and policies.
# See docs/tasks/gitops.md. Flux itself waits until an object's observedGeneration is its generation.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: staging
  namespace: flux-system
spec:
  wait: true
  healthCheckExprs:
  - apiVersion: interlock.cluster.x-k8s.io/v1alpha1
    kind: LifecyclePolicy
    failed: >-
      spec.?mode.orValue('') != 'DryRun' && status.conditions.exists(c, c.type == 'Stalled' && c.status == 'True')
    current: >-
      spec.?mode.orValue('') == 'DryRun' || status.conditions.exists(c, c.type == 'RolloutComplete' && c.status == 'True')
  # A commit changes a pool and not its policy, whose status then still describes the last rollout for a moment.
  # A MachineDeployment's RollingOut lags behind its observedGeneration, and updatedReplicas does not.
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: MachineDeployment
    current: >-
      status.conditions.exists(c, c.type == 'RollingOut' && c.status == 'False') &&
      status.conditions.exists(c, c.type == 'Available' && c.status == 'True') &&
      (!has(status.deprecated) || status.deprecated.v1beta1.updatedReplicas == status.replicas)
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    current: >-
      status.conditions.exists(c, c.type == 'InfrastructureReady' && c.status == 'True') &&
      status.conditions.exists(c, c.type == 'ControlPlaneInitialized' && c.status == 'True') &&
      status.conditions.exists(c, c.type == 'RollingOut' && c.status == 'False') &&
      status.conditions.all(c, c.type != 'TopologyReconciled' || c.status == 'True')
  - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
    kind: KubeadmControlPlane
    current: >-
      status.conditions.exists(c, c.type == 'RollingOut' && c.status == 'False') &&
      status.conditions.exists(c, c.type == 'Available' && c.status == 'True')
