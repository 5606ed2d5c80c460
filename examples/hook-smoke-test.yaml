# A new Node takes no pod until a pod on it can resolve a Service and write to its disk. A failed check is run again.
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: MachineHook
metadata:
  name: smoke-test
spec:
  script:
    runIn: Node
    image: busybox:1.37
    source: |
      fail() { echo "$1" > /dev/termination-log; exit 1; }
      nslookup kubernetes.default.svc.cluster.local || fail "cluster DNS does not answer on $INTERLOCK_NODE"
      dd if=/dev/zero of=/tmp/probe bs=1M count=16 conv=fsync || fail "cannot write to the disk"
  timeoutSeconds: 120
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata:
  name: smoke-test
spec:
  # On a new Cluster, DNS must have somewhere to run that does not wait for this gate.
  machineSelector:
    matchLabels: {pool: workers}
  readiness:
    gates:
      - {name: smoke, hook: smoke-test}
