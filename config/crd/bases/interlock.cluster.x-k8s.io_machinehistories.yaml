---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  name: machinehistories.interlock.cluster.x-k8s.io
spec:
  group: interlock.cluster.x-k8s.io
  names:
    categories:
    - interlock
    kind: MachineHistory
    listKind: MachineHistoryList
    plural: machinehistories
    singular: machinehistory
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          MachineHistory says what became of a Cluster's Machines and rollouts. It has the Cluster's name, and the Cluster
          owns it. Interlock writes it, and decides nothing by it. It has no status, which clusterctl move would drop.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          entries:
            description: entries are in the order in which they ended. The oldest
              make room for new ones.
            items:
              description: HistoryEntry is one deletion of a Machine, or one maintenance.
              properties:
                cause:
                  description: cause is that of the deletion, or Maintenance.
                  type: string
                drain:
                  description: drain is set if a drain had an outcome.
                  properties:
                    message:
                      description: message is the start of that condition's message.
                      type: string
                    outcome:
                      description: outcome is the last reason of DrainingSucceeded.
                      type: string
                    seconds:
                      description: seconds is how long the drain took.
                      format: int64
                      type: integer
                  required:
                  - outcome
                  - seconds
                  type: object
                endedAt:
                  description: endedAt is when it was gone, or back in service. If
                    no manager saw that, it is when its last step began.
                  format: date-time
                  type: string
                from:
                  description: from is the template that the Machine was made from.
                  properties:
                    bootstrap:
                      description: bootstrap is the name of the bootstrap template.
                      type: string
                    infrastructure:
                      description: infrastructure is the name of the infrastructure
                        template.
                      type: string
                    machineSet:
                      description: machineSet is the name of the MachineSet that had
                        this template.
                      type: string
                    release:
                      description: release is the name by which waves know it.
                      type: string
                    version:
                      description: version is that of Kubernetes.
                      type: string
                  type: object
                gates:
                  description: gates has the reason and message of NodeReadyPlusPlus,
                    if that was False.
                  type: string
                hooks:
                  description: hooks are the last run of each MachineHook, in the
                    order in which they ran.
                  items:
                    description: HistoryHook is one run of a MachineHook.
                    properties:
                      attempts:
                        description: attempts is how often it was started.
                        format: int32
                        type: integer
                      job:
                        description: job names a Job that was kept for its logs.
                        type: string
                      message:
                        description: message explains the result.
                        type: string
                      name:
                        description: name is the MachineHook's.
                        type: string
                      phase:
                        description: phase is the one in which it ran.
                        type: string
                      result:
                        description: result is Succeeded, Failed, Skipped or Running.
                        type: string
                      seconds:
                        description: seconds is how long the last attempt took.
                        format: int64
                        type: integer
                      workloadNamespace:
                        description: workloadNamespace is set if that Job is in the
                          workload cluster.
                        type: string
                    required:
                    - attempts
                    - name
                    - phase
                    - result
                    - seconds
                    type: object
                  type: array
                  x-kubernetes-list-type: atomic
                machine:
                  description: machine is the Machine's name.
                  type: string
                node:
                  description: node is the name of its Node, if it had one.
                  type: string
                overrides:
                  description: overrides are what people had it skip.
                  items:
                    description: Override is a protection that a person had a Machine
                      skip.
                    properties:
                      at:
                        description: at is when it took effect.
                        format: date-time
                        type: string
                      reason:
                        description: 'reason says why, and who says so. It is their
                          own word: the audit log has the proof.'
                        type: string
                      what:
                        description: what was skipped.
                        type: string
                    required:
                    - at
                    - what
                    type: object
                  type: array
                  x-kubernetes-list-type: atomic
                pool:
                  description: pool is the Machine's owner, or that of its MachineSet.
                  properties:
                    kind:
                      description: kind is MachineDeployment, or that of a control
                        plane.
                      type: string
                    name:
                      description: name is the owner's name.
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                reason:
                  description: reason is what the MachineMaintenances gave as theirs,
                    or who asked for the replacement and why.
                  type: string
                startedAt:
                  description: startedAt is when the Machine was deleted, or left
                    service.
                  format: date-time
                  type: string
                steps:
                  description: steps are what it waited for, in order.
                  items:
                    description: HistoryStep is one wait.
                    properties:
                      at:
                        description: at is when it began.
                        format: date-time
                        type: string
                      seconds:
                        description: seconds is how long it took.
                        format: int64
                        type: integer
                      step:
                        description: step is a reason of the Machine's conditions.
                        type: string
                      waitsFor:
                        description: waitsFor names a Machine or a hook.
                        type: string
                    required:
                    - at
                    - seconds
                    - step
                    type: object
                  type: array
                  x-kubernetes-list-type: atomic
                to:
                  description: to is the template that took its place in a rollout.
                  properties:
                    bootstrap:
                      description: bootstrap is the name of the bootstrap template.
                      type: string
                    infrastructure:
                      description: infrastructure is the name of the infrastructure
                        template.
                      type: string
                    machineSet:
                      description: machineSet is the name of the MachineSet that had
                        this template.
                      type: string
                    release:
                      description: release is the name by which waves know it.
                      type: string
                    version:
                      description: version is that of Kubernetes.
                      type: string
                  type: object
              required:
              - cause
              - endedAt
              - machine
              - startedAt
              type: object
            type: array
            x-kubernetes-list-type: atomic
          events:
            description: events are what happened to the Cluster and its pools, oldest
              first. The oldest make room for new ones.
            items:
              description: HistoryEvent is one thing that happened to a Cluster or
                a pool.
              properties:
                at:
                  description: at is when Interlock saw it.
                  format: date-time
                  type: string
                from:
                  description: from is the template that a rollout replaces.
                  properties:
                    bootstrap:
                      description: bootstrap is the name of the bootstrap template.
                      type: string
                    infrastructure:
                      description: infrastructure is the name of the infrastructure
                        template.
                      type: string
                    machineSet:
                      description: machineSet is the name of the MachineSet that had
                        this template.
                      type: string
                    release:
                      description: release is the name by which waves know it.
                      type: string
                    version:
                      description: version is that of Kubernetes.
                      type: string
                  type: object
                message:
                  description: message is the cause of a halt, or what a promotion
                    ended.
                  type: string
                pool:
                  description: pool is absent if it is about the whole Cluster.
                  properties:
                    kind:
                      description: kind is MachineDeployment, or that of a control
                        plane.
                      type: string
                    name:
                      description: name is the owner's name.
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                reason:
                  description: 'reason says why a person did it, and who. It is their
                    own word: the audit log has the proof.'
                  type: string
                seconds:
                  description: seconds is how long a finished rollout took.
                  format: int64
                  type: integer
                to:
                  description: to is the template that it rolls out.
                  properties:
                    bootstrap:
                      description: bootstrap is the name of the bootstrap template.
                      type: string
                    infrastructure:
                      description: infrastructure is the name of the infrastructure
                        template.
                      type: string
                    machineSet:
                      description: machineSet is the name of the MachineSet that had
                        this template.
                      type: string
                    release:
                      description: release is the name by which waves know it.
                      type: string
                    version:
                      description: version is that of Kubernetes.
                      type: string
                  type: object
                until:
                  description: until is when an expedite is to end.
                  format: date-time
                  type: string
                what:
                  description: |-
                    what is RolloutStarted, RolloutFinished, RolloutHalted, RolloutPromoted, RolloutRetried, Paused, Unpaused, Expedited
                    or Unexpedited.
                  type: string
              required:
              - at
              - what
              type: object
            type: array
            x-kubernetes-list-type: atomic
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
        type: object
    served: true
    storage: true
