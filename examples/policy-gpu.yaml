# A GPU worker enters service with its device plugin Ready and all eight GPUs allocatable. One that does not get
# there in half an hour is replaced, which needs a MachineHealthCheck that selects it.
# The GPU operator's DaemonSets must tolerate interlock.cluster.x-k8s.io/not-ready:NoSchedule.
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata:
  name: gpu
spec:
  machineSelector:
    matchLabels: {pool: gpu}
  readiness:
    gates:
      - name: device-plugin
        daemonSet:
          selector:
            matchLabels: {app: nvidia-device-plugin-daemonset}
      - name: gpus
        expression: quantity(node.status.allocatable[?'nvidia.com/gpu'].orValue('0')).asInteger() >= 8
    timeoutSeconds: 1800
    onTimeout: Remediate
    maxRemediations: 2
