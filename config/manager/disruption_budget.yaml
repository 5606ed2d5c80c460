apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: controller-manager
spec:
  # Not minAvailable, which would block every drain of a Deployment scaled to one.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      control-plane: controller-manager
