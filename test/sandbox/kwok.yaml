# What the simulated kubelets do. Each stage writes only its own fields and then stops matching, so that whatever a
# test puts on a Node stays.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: node-starts
spec:
  resourceRef: {apiGroup: v1, kind: Node}
  selector:
    matchExpressions:
      - {key: '.status.conditions.[] | select(.type == "Ready") | .status', operator: DoesNotExist}
  steps:
    - patch:
        subresource: status
        root: status
        type: strategic
        template: |
          {{ $times := printf "lastHeartbeatTime: %s, lastTransitionTime: %s" (Quote Now) (Quote Now) }}
          conditions:
          - {type: Ready, status: "True", reason: KubeletReady, {{ $times }}}
          - {type: MemoryPressure, status: "False", reason: KubeletHasSufficientMemory, {{ $times }}}
          - {type: DiskPressure, status: "False", reason: KubeletHasNoDiskPressure, {{ $times }}}
          - {type: PIDPressure, status: "False", reason: KubeletHasSufficientPID, {{ $times }}}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pod-runs
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - {key: .metadata.deletionTimestamp, operator: DoesNotExist}
      - {key: .status.phase, operator: In, values: [Pending, Running]}
      - {key: '.metadata.annotations["sandbox.interlock.test/containers"]', operator: NotIn, values: [starting, crashing]}
      - {key: '.status.conditions.[] | select(.type == "Ready") | .status', operator: NotIn, values: ["True"]}
  delay:
    durationMilliseconds: 0
    durationFrom:
      jq: {expression: '.metadata.annotations["sandbox.interlock.test/start-takes"]'}
  steps:
    - patch:
        subresource: status
        root: status
        type: strategic
        template: |
          {{ $now := Quote Now }}
          phase: Running
          startTime: {{ $now }}
          {{ if not .status.podIP }}
          podIP: {{ PodIPWith .spec.nodeName false .metadata.uid .metadata.name .metadata.namespace | Quote }}
          {{ end }}
          conditions:
          - {type: Initialized, status: "True", lastTransitionTime: {{ $now }}}
          - {type: ContainersReady, status: "True", reason: "", lastTransitionTime: {{ $now }}}
          - {type: Ready, status: "True", reason: "", lastTransitionTime: {{ $now }}}
          containerStatuses:
          {{ range .spec.containers }}
          - name: {{ Quote .name }}
            image: {{ Quote .image }}
            ready: true
            restartCount: 0
            state: {running: {startedAt: {{ $now }}}}
          {{ end }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pod-crashes
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - {key: .metadata.deletionTimestamp, operator: DoesNotExist}
      - {key: .status.phase, operator: In, values: [Pending, Running]}
      - {key: '.metadata.annotations["sandbox.interlock.test/containers"]', operator: In, values: [crashing]}
      - {key: '.status.containerStatuses.[].state.waiting.reason', operator: NotIn, values: [CrashLoopBackOff]}
  steps:
    - patch:
        subresource: status
        root: status
        type: strategic
        template: |
          {{ $now := Quote Now }}
          phase: Running
          startTime: {{ $now }}
          conditions:
          - {type: Initialized, status: "True", lastTransitionTime: {{ $now }}}
          - {type: ContainersReady, status: "False", reason: ContainersNotReady, lastTransitionTime: {{ $now }}}
          - {type: Ready, status: "False", reason: ContainersNotReady, lastTransitionTime: {{ $now }}}
          containerStatuses:
          {{ range .spec.containers }}
          - name: {{ Quote .name }}
            image: {{ Quote .image }}
            ready: false
            restartCount: 3
            state: {waiting: {reason: CrashLoopBackOff, message: back-off 40s restarting failed container}}
            lastState: {terminated: {reason: Error, exitCode: 1, finishedAt: {{ $now }}}}
          {{ end }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pod-stops
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - {key: .metadata.deletionTimestamp, operator: Exists}
  steps:
    - delete: true
