# A worker takes no pod, and replaces no old Node, until the CNI and the other critical DaemonSets run on it.
# Each of those DaemonSets must tolerate interlock.cluster.x-k8s.io/not-ready:NoSchedule.
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata:
  name: cni
spec:
  machineSelector:
    matchExpressions:
      - {key: cluster.x-k8s.io/control-plane, operator: DoesNotExist}
  readiness:
    gates:
      - name: cni
        daemonSet: {namespace: kube-system, name: cilium}
      - name: critical
        criticalPods: {priorityClassNames: [system-node-critical]}
    stableForSeconds: 10
