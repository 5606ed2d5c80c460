---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
  name: machinemaintenances.interlock.cluster.x-k8s.io
spec:
  group: interlock.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    - interlock
    kind: MachineMaintenance
    listKind: MachineMaintenanceList
    plural: machinemaintenances
    shortNames:
    - mmaint
    singular: machinemaintenance
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.machineName
      name: Machine
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Status
      type: string
    - jsonPath: .status.conditions[?(@.type=='Overdue')].status
      name: Overdue
      type: string
    - jsonPath: .spec.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: MachineMaintenance takes a Machine out of service without deleting
          it. Deleting it brings the Machine back.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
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
          spec:
            description: MachineMaintenanceSpec says how far out of service a Machine
              is to be.
            properties:
              drain:
                description: drain has the options of kubectl drain.
                properties:
                  deadlineSeconds:
                    description: |-
                      deadlineSeconds is how long to keep evicting. After it the Node stays cordoned and the maintenance is
                      Stalled. Absent is no limit.
                    format: int32
                    minimum: 1
                    type: integer
                  deleteEmptyDirData:
                    description: deleteEmptyDirData allows evicting pods with emptyDir
                      volumes, whose data is then lost.
                    type: boolean
                  deleteUnmanagedPods:
                    description: deleteUnmanagedPods allows evicting pods that no
                      controller will recreate (kubectl's --force).
                    type: boolean
                  gracePeriodSeconds:
                    description: gracePeriodSeconds replaces the pods' own grace period.
                    format: int32
                    minimum: 0
                    type: integer
                  podSelector:
                    description: podSelector limits the drain to these pods.
                    properties:
                      matchExpressions:
                        description: matchExpressions is a list of label selector
                          requirements. The requirements are ANDed.
                        items:
                          description: |-
                            A label selector requirement is a selector that contains values, a key, and an operator that
                            relates the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector
                                applies to.
                              type: string
                            operator:
                              description: |-
                                operator represents a key's relationship to a set of values.
                                Valid operators are In, NotIn, Exists and DoesNotExist.
                              type: string
                            values:
                              description: |-
                                values is an array of string values. If the operator is In or NotIn,
                                the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                the values array must be empty. This array is replaced during a strategic
                                merge patch.
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: |-
                          matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                          map is equivalent to an element of matchExpressions, whose key field is "key", the
                          operator is "In", and the values array contains only "value". The requirements are ANDed.
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                type: object
              exceptTolerating:
                description: |-
                  exceptTolerating taints the Node with interlock.cluster.x-k8s.io/maintenance=<this value>:NoSchedule in place
                  of the cordon. Pods that tolerate that may land, and are not evicted.
                maxLength: 63
                pattern: ^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$
                type: string
              expectedDurationSeconds:
                description: expectedDurationSeconds is how long after it began the
                  maintenance is reported as overdue.
                format: int32
                minimum: 1
                type: integer
              machineName:
                description: machineName names a Machine in this namespace.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: is immutable
                  rule: self == oldSelf
              reason:
                description: reason tells others why.
                maxLength: 1024
                type: string
              runnable:
                description: runnable false cordons and drains the Node.
                type: boolean
              schedulable:
                description: schedulable false cordons the Node.
                type: boolean
              startTime:
                description: startTime is when to begin. Absent is now.
                format: date-time
                type: string
            required:
            - machineName
            type: object
            x-kubernetes-validations:
            - message: needs schedulable or runnable
              rule: has(self.schedulable) || has(self.runnable)
            - fieldPath: .schedulable
              message: 'cannot be true when runnable is false: a drain needs a cordon'
              rule: '!(has(self.schedulable) && self.schedulable && has(self.runnable)
                && !self.runnable)'
          status:
            default:
              observedGeneration: -1
            description: MachineMaintenanceStatus says how far the maintenance has
              come.
            properties:
              conditions:
                description: conditions are Ready, Stalled and Overdue.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: observedGeneration is the generation that this status
                  describes.
                format: int64
                type: integer
              startedAt:
                description: startedAt is when the Machine left service.
                format: date-time
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
