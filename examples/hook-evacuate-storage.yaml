# Moves a storage node's replicas elsewhere before it is drained, one node at a time. The Job runs in the workload
# cluster, where the namespace and the service account must exist. storagectl stands for your storage system's tool.
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: MachineHook
metadata:
  name: evacuate-storage
spec:
  script:
    runIn: Workload
    namespace: storage
    serviceAccountName: evacuator
    image: registry.example.com/storagectl:1.4
    source: |
      set -eu
      if ! storagectl evacuate --node "$INTERLOCK_NODE" --wait; then
        # This text appears in the Machine's Held condition.
        storagectl status --short > /dev/termination-log
        exit 1
      fi
  runOn: [Rollout, ScaleDown, Manual]
  timeoutSeconds: 14400
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata:
  name: evacuate-storage
spec:
  machineSelector:
    matchLabels: {pool: storage}
  replacement:
    maxConcurrentDrains: 1
  hooks:
    preDrain: [evacuate-storage]
