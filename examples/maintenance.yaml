# Drains one Machine's Node for a firmware update. Delete this object to bring the Node back.
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: MachineMaintenance
metadata:
  name: firmware
spec:
  machineName: workers-abc12
  runnable: false
  reason: BIOS update
  expectedDurationSeconds: 7200
  drain:
    deleteEmptyDirData: true
    deadlineSeconds: 1800
