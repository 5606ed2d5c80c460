apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: no-spec}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: no-selector}
spec: {machineSelector: null}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: Bad_Name}
spec: {machineSelector: {}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: metadata-typo, lables: {a: b}}
spec: {machineSelector: {}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: bad-label, labels: {a: b c}}
spec: {machineSelector: {}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: typo}
spec: {machineSelector: {}, readyness: {}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: wrong-case}
spec: {machineSelector: {}, Mode: DryRun}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: enum}
spec: {machineSelector: {}, mode: dryrun}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: type}
spec: {machineSelector: {}, readiness: {timeoutSeconds: 15m}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: range}
spec: {machineSelector: {}, readiness: {timeoutSeconds: 0}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: yaml-boolean}
spec: {machineSelector: {}, readiness: {gates: [{name: a, nodeCondition: {type: B, status: False}}]}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: two-kinds}
spec: {machineSelector: {}, readiness: {gates: [{name: a, csiDriver: b, hook: c}]}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: same-name}
spec: {machineSelector: {}, readiness: {gates: [{name: a, csiDriver: b}, {name: a, csiDriver: c}]}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: hook-twice}
spec: {machineSelector: {}, hooks: {preDrain: [a, a]}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: built-in}
spec: {machineSelector: {}, hooks: {preDrain: [interlock-drain]}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: percentage}
spec: {machineSelector: {}, replacement: {maxConcurrentDrains: 150%}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: backward-freeze}
spec: {machineSelector: {}, replacement: {freezes: [{from: "2027-01-02T00:00:00Z", until: "2027-01-01T00:00:00Z"}]}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: zone}
spec: {machineSelector: {}, replacement: {windows: [{start: '9:00', end: '10:00', timeZone: Europe/Atlantis}]}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata: {name: cel}
spec: {machineSelector: {}, readiness: {gates: [{name: a, expression: node.spec.unschedulible}]}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: MachineHook
metadata: {name: no-kind}
spec: {}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: MachineHook
metadata: {name: kcp-cleanup}
spec: {approval: {}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: MachineHook
metadata: {name: port}
spec: {http: {url: 'https://example.com:70000'}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: MachineHook
metadata: {name: job-typo}
spec: {job: {template: {spec: {template: {spec: {containers: [{name: a, image: b, comand: [c]}]}}}}}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: MachineHook
metadata: {name: job-type}
spec: {job: {template: {spec: {template: {spec: {containers: [{name: a, image: b, command: c}]}}}}}}
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: MachineMaintenance
metadata: {name: contradiction}
spec: {machineName: a, schedulable: true, runnable: false}
