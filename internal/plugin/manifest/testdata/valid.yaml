apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: smallest}
spec: {machineSelector: {}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: full}
spec:
  machineSelector:
    matchLabels:
      pool: workers
  readiness:
    gates:
    - name: cni
      daemonSet: {namespace: kube-system, name: cilium}
    - name: gpus
      expression: node.status.allocatable['nvidia.com/gpu'] == '8'
    timeoutSeconds: 900
  replacement:
    maxConcurrentDrains: 10%
    windows:
    - {days: [sat, Sunday], start: "9:00", end: "24:00", timeZone: Europe/Berlin}
    freezes:
    - {from: "2026-12-20T00:00:00Z", until: "2027-01-04T00:00:00+01:00"}
  hooks:
    preDrain: [evacuate]
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: nulls}
spec: {machineSelector: {}, mode: null, readiness: null}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: exported}
spec: {machineSelector: {}}
status: {machines: 3}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {generateName: generated-}
spec: {machineSelector: {}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: MachineHook
metadata: {name: approval}
spec: {approval: {}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: MachineHook
metadata: {name: job}
spec: {job: {template: {spec: {template: {spec: {containers: [{name: a, image: b, command: [c]}]}}}}}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: MachineMaintenance
metadata: {name: firmware}
spec: {machineName: a, runnable: false}
