---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
  name: lifecyclepolicies.interlock.cluster.x-k8s.io
spec:
  group: interlock.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    - interlock
    kind: LifecyclePolicy
    listKind: LifecyclePolicyList
    plural: lifecyclepolicies
    shortNames:
    - lcp
    singular: lifecyclepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.machines
      name: Machines
      type: integer
    - jsonPath: .status.passed
      name: Passed
      type: integer
    - jsonPath: .status.pending
      name: Pending
      type: integer
    - jsonPath: .status.held
      name: Held
      type: integer
    - jsonPath: .status.excluded
      name: Excluded
      priority: 1
      type: integer
    - jsonPath: .status.degraded
      name: Degraded
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=='RolloutComplete')].status
      name: Rolled Out
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Status
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: LifecyclePolicy says what the Machines it selects must pass to
          enter service, and what must happen before they leave.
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
            description: |-
              LifecyclePolicySpec is what a policy asks for. Policies that select the same Machine add up, and an unset field
              is no opinion, which is why defaults are not written into the object.
            properties:
              clusterSelector:
                description: clusterSelector limits the policy to Machines of these
                  Clusters. Absent is every Cluster.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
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
              drain:
                description: drain says who empties an old Node, and what happens
                  if that takes too long.
                properties:
                  by:
                    description: by says who evicts the pods. Default Interlock. Interlock
                      checks the result whoever does.
                    enum:
                    - Interlock
                    - ClusterAPI
                    - External
                    type: string
                  leaveLoadBalancersSeconds:
                    description: |-
                      leaveLoadBalancersSeconds takes the Node out of external load balancers this long before the first eviction.
                      Default 0, which leaves it in them.
                    format: int32
                    maximum: 86400
                    minimum: 0
                    type: integer
                  maxPodWaitSeconds:
                    description: |-
                      maxPodWaitSeconds is the longest that pods can make one Machine wait, by the annotations drain-window and
                      do-not-disrupt. Default 691200, which is 8 days, so that a weekly window fits. 0 ignores the annotations.
                    format: int32
                    minimum: 0
                    type: integer
                  noticeSeconds:
                    description: noticeSeconds is the least time from a pod's DrainPlanned
                      event to its eviction. Default 0.
                    format: int32
                    minimum: 0
                    type: integer
                  onTimeout:
                    description: |-
                      onTimeout says what happens after the Machine's nodeDrainTimeoutSeconds. Hold, the default, keeps the
                      instance and keeps trying. Proceed gives the pods up. Force deletes them despite their budgets.
                    enum:
                    - Hold
                    - Proceed
                    - Force
                    type: string
                  surge:
                    description: |-
                      surge starts a pod's successor before the pod is evicted, if its Deployment would otherwise have no Ready pod,
                      or its PodDisruptionBudget would never let it go.
                    type: boolean
                  waitForRoom:
                    description: |-
                      waitForRoom does not start a drain while a pod would fit no other Node, or while pods that a rollout has
                      already evicted are waiting for one. Default true, under by: Interlock.
                    type: boolean
                  waitForWorkloads:
                    description: waitForWorkloads keeps the instance until the evicted
                      workloads are Ready elsewhere.
                    type: boolean
                type: object
                x-kubernetes-validations:
                - fieldPath: .surge
                  message: 'needs by: Interlock'
                  rule: '!has(self.by) || self.by == ''Interlock'' || !has(self.surge)
                    || !self.surge'
                - fieldPath: .leaveLoadBalancersSeconds
                  message: 'needs by: Interlock'
                  rule: '!has(self.by) || self.by == ''Interlock'' || !has(self.leaveLoadBalancersSeconds)
                    || self.leaveLoadBalancersSeconds == 0'
                - fieldPath: .waitForRoom
                  message: 'needs by: Interlock'
                  rule: '!has(self.by) || self.by == ''Interlock'' || !has(self.waitForRoom)
                    || !self.waitForRoom'
              hooks:
                description: hooks names the MachineHooks to run when a Machine is
                  deleted.
                properties:
                  postTerminate:
                    description: postTerminate hooks run after the instance is gone.
                    items:
                      description: HookName is the name of a MachineHook. It has to
                        fit in an annotation's key.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: is the name of a built-in hook
                        rule: '!(self in [''interlock-wait-for-replacement'', ''interlock-drain'',
                          ''interlock-wait-for-drain'', ''kcp-cleanup''])'
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: set
                  preDrain:
                    description: preDrain hooks run while the Node still serves.
                    items:
                      description: HookName is the name of a MachineHook. It has to
                        fit in an annotation's key.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: is the name of a built-in hook
                        rule: '!(self in [''interlock-wait-for-replacement'', ''interlock-drain'',
                          ''interlock-wait-for-drain'', ''kcp-cleanup''])'
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: set
                  preTerminate:
                    description: preTerminate hooks run after the drain, while the
                      instance still exists.
                    items:
                      description: HookName is the name of a MachineHook. It has to
                        fit in an annotation's key.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: is the name of a built-in hook
                        rule: '!(self in [''interlock-wait-for-replacement'', ''interlock-drain'',
                          ''interlock-wait-for-drain'', ''kcp-cleanup''])'
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: set
                type: object
              machineSelector:
                description: machineSelector selects Machines in this namespace. {}
                  selects all of them.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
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
              mode:
                default: Enforce
                description: 'mode DryRun changes nothing: only the policy''s status
                  and events say what would happen.'
                enum:
                - Enforce
                - DryRun
                type: string
              readiness:
                description: readiness says when a new Node may take pods and count
                  as a replacement.
                properties:
                  dampingSeconds:
                    description: |-
                      dampingSeconds is how long, under Continuous, a gate must fail before the Node is tainted, and pass before
                      the taint goes. Default 30.
                    format: int32
                    maximum: 86400
                    minimum: 0
                    type: integer
                  enforcement:
                    description: |-
                      enforcement Bootstrap, the default, checks the gates until they pass. Continuous keeps checking, and
                      taints a Node that fails.
                    enum:
                    - Bootstrap
                    - Continuous
                    type: string
                  gates:
                    description: gates must all pass. With none, a Node passes when
                      it is Ready.
                    items:
                      description: Gate is one check of a Node. It has exactly one
                        kind.
                      properties:
                        criticalPods:
                          description: criticalPods passes when every DaemonSet of
                            these priority classes that targets the Node has a Ready
                            pod there.
                          properties:
                            priorityClassNames:
                              description: priorityClassNames defaults to system-node-critical.
                              items:
                                maxLength: 253
                                minLength: 1
                                type: string
                              maxItems: 32
                              type: array
                              x-kubernetes-list-type: set
                          type: object
                        csiDriver:
                          description: csiDriver passes when this CSI driver has registered
                            on the Node.
                          maxLength: 63
                          minLength: 1
                          type: string
                        daemonSet:
                          description: |-
                            daemonSet passes when the DaemonSet has a Ready pod on the Node. One with no probe, or that has restarted, must
                            have stayed Ready for 10 seconds.
                          properties:
                            name:
                              description: name of the DaemonSet.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            namespace:
                              description: namespace of the DaemonSet. With a selector,
                                absent is every namespace.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            optional:
                              description: optional passes the gate when no such DaemonSet
                                exists or targets the Node.
                              type: boolean
                            selector:
                              description: selector picks DaemonSets by their own
                                labels. Each that targets the Node needs a Ready pod
                                there.
                              properties:
                                matchExpressions:
                                  description: matchExpressions is a list of label
                                    selector requirements. The requirements are ANDed.
                                  items:
                                    description: |-
                                      A label selector requirement is a selector that contains values, a key, and an operator that
                                      relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the
                                          selector applies to.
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
                          x-kubernetes-validations:
                          - message: needs exactly one of name and selector
                            rule: has(self.name) != has(self.selector)
                          - fieldPath: .namespace
                            message: a name needs a namespace
                            rule: '!has(self.name) || has(self.__namespace__)'
                        expression:
                          description: expression passes when this CEL expression
                            over node, machine and cluster is true.
                          maxLength: 4096
                          minLength: 1
                          type: string
                        hook:
                          description: hook passes once this MachineHook has succeeded
                            for the Node. It is tried again until it does.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                          x-kubernetes-validations:
                          - message: is the name of a built-in hook
                            rule: '!(self in [''interlock-wait-for-replacement'',
                              ''interlock-drain'', ''interlock-wait-for-drain'', ''kcp-cleanup''])'
                        matchAnnotations:
                          additionalProperties:
                            type: string
                          description: matchAnnotations passes when the Node has these
                            annotations.
                          maxProperties: 64
                          minProperties: 1
                          type: object
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: matchLabels passes when the Node has these
                            labels.
                          maxProperties: 64
                          minProperties: 1
                          type: object
                        name:
                          description: name stands for the gate in messages.
                          maxLength: 63
                          pattern: ^[A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?$
                          type: string
                        nodeCondition:
                          description: nodeCondition passes when a condition of the
                            Node has the given status.
                          properties:
                            maxAgeSeconds:
                              description: maxAgeSeconds fails the gate when the condition's
                                last heartbeat is older than this.
                              format: int32
                              minimum: 1
                              type: integer
                            status:
                              description: status that passes. Default "True".
                              enum:
                              - "True"
                              - "False"
                              - Unknown
                              type: string
                            type:
                              description: type of the condition.
                              maxLength: 316
                              minLength: 1
                              type: string
                              x-kubernetes-validations:
                              - message: is set from the gates, so a gate on it could
                                  never pass
                                rule: '!(self in [''NodeReadyPlusPlus'', ''Schedulable'',
                                  ''Runnable''])'
                          required:
                          - type
                          type: object
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: needs exactly one of daemonSet, criticalPods, matchLabels,
                          matchAnnotations, nodeCondition, csiDriver, expression and
                          hook
                        rule: '[has(self.daemonSet), has(self.criticalPods), has(self.matchLabels),
                          has(self.matchAnnotations), has(self.nodeCondition), has(self.csiDriver),
                          has(self.expression), has(self.hook)].exists_one(set, set)'
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  maxDegraded:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      maxDegraded is how many of a Cluster's Machines may carry the degraded taint at once: a count, or a
                      percentage that is rounded down but is at least 1. Default 25%.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count of at least 1, or a percentage from
                        1% to 100%
                      rule: 'type(self) == int ? self >= 1 : self.matches(''^(([1-9][0-9]?|100)
                        ?%|[1-9][0-9]{0,5})$'')'
                  maxRemediations:
                    description: maxRemediations is how many Machines of one pool
                      may be remediated in a row without one passing. Default 3.
                    format: int32
                    maximum: 100
                    minimum: 1
                    type: integer
                  onTimeout:
                    description: onTimeout Hold, the default, keeps waiting. Remediate
                      has the Machine's MachineHealthCheck replace it.
                    enum:
                    - Hold
                    - Remediate
                    type: string
                  stableForSeconds:
                    description: stableForSeconds is how long the gates must pass
                      without a break. Default 0.
                    format: int32
                    maximum: 86400
                    minimum: 0
                    type: integer
                  taintAtAdmission:
                    description: |-
                      taintAtAdmission keeps a MutatingAdmissionPolicy in the workload cluster that taints each Node as it
                      registers, so that no bootstrap template has to. If it is not set, a policy with gates does that wherever the API
                      is served. Only true stalls the policy where it is not.
                    type: boolean
                  timeoutSeconds:
                    description: timeoutSeconds is how long a Node has to pass, from
                      when it registered. Default 900.
                    format: int32
                    minimum: 1
                    type: integer
                type: object
              replacement:
                description: replacement says which old Nodes may go, when, and how
                  many at once.
                properties:
                  after:
                    description: after holds a rollout until other Clusters have proven
                      the same change.
                    properties:
                      clusterSelector:
                        description: clusterSelector picks the Clusters that go first.
                          Those that it picks do not wait themselves.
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
                      namespaceSelector:
                        description: |-
                          namespaceSelector picks the namespaces to look in, and needs the manager's flag --allow-cross-namespace-waves.
                          Absent is the policy's own namespace.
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
                      soakSeconds:
                        description: |-
                          soakSeconds is how long each of them must have run the change after its rollout ended, with its canary's checks
                          passing. Default 0.
                        format: int32
                        maximum: 7776000
                        minimum: 0
                        type: integer
                    required:
                    - clusterSelector
                    type: object
                  canary:
                    description: canary replaces each pool in steps, and halts its
                      rollout if the new Nodes break applications.
                    properties:
                      checks:
                        description: |-
                          checks run every 10 seconds from the first drain until the rollout ends, and while later waves wait for its soak.
                          Absent is the workloads check.
                        items:
                          description: CanaryCheck is one way to tell that new Nodes
                            do harm.
                          properties:
                            name:
                              description: name is what messages call it.
                              maxLength: 63
                              minLength: 1
                              pattern: ^[A-Za-z0-9]([-._A-Za-z0-9]*[A-Za-z0-9])?$
                              type: string
                            promQL:
                              description: promQL fails when a query's result is over
                                a limit.
                              properties:
                                max:
                                  description: max is the highest value that passes,
                                    with or without quotes. Every sample has to pass.
                                  x-kubernetes-preserve-unknown-fields: true
                                query:
                                  description: |-
                                    query is an instant query. Within its strings, $cluster stands for the Cluster's name, and $newNodes and
                                    $oldNodes for regular expressions that match the names of the pool's Nodes.
                                  maxLength: 8192
                                  minLength: 1
                                  type: string
                                secretName:
                                  description: |-
                                    secretName names a Secret in the policy's namespace. Its key url is the server's address, ca.crt is a CA to
                                    trust, and every other key is sent as a header.
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                              required:
                              - max
                              - query
                              - secretName
                              type: object
                            workloads:
                              description: workloads fails when a workload's pods
                                fail on new Nodes and not on others.
                              properties:
                                namespaceSelector:
                                  description: namespaceSelector picks the workload
                                    cluster's namespaces to look at. Absent is all
                                    of them.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label
                                        selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: |-
                                          A label selector requirement is a selector that contains values, a key, and an operator that
                                          relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that
                                              the selector applies to.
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
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: exactly one of workloads and promQL must be set
                            rule: has(self.workloads) != has(self.promQL)
                        maxItems: 16
                        minItems: 1
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      steps:
                        description: |-
                          steps are taken in order. After the last, the rest of the pool follows. Absent is one step that replaces one
                          Machine and soaks for 300 seconds.
                        items:
                          description: CanaryStep is a point at which a rollout waits.
                          properties:
                            pause:
                              description: pause waits for `kubectl interlock promote`
                                after the soak.
                              type: boolean
                            replaced:
                              anyOf:
                              - type: integer
                              - type: string
                              description: |-
                                replaced is how many old Machines have gone by this step, counted from the rollout's start: a count, or a
                                percentage of the pool's replicas that is rounded down but is at least 1.
                              pattern: ^(([1-9][0-9]?|100) ?%|[1-9][0-9]{0,5})$
                              x-kubernetes-int-or-string: true
                            soakSeconds:
                              description: soakSeconds is how long the checks must
                                pass once those are drained and replaced. Default
                                0.
                              format: int32
                              maximum: 7776000
                              minimum: 0
                              type: integer
                          required:
                          - replaced
                          type: object
                        maxItems: 32
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: atomic
                    type: object
                  exclude:
                    description: exclude leaves Nodes out of rollouts, beside those
                      with the exclude-upgrades label.
                    properties:
                      cordoned:
                        description: cordoned excludes Nodes that someone else has
                          cordoned.
                        type: boolean
                      max:
                        anyOf:
                        - type: integer
                        - type: string
                        description: |-
                          max is how many Machines of a pool may be excluded, by any means: a count, or a percentage of its replicas
                          that is rounded down but is at least 1. 0 refuses every exclusion. Absent is no limit.
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a count, or a percentage from 0% to 100%
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^(([1-9]?[0-9]|100)
                            ?%|[0-9]{1,6})$'')'
                      nodeSelector:
                        description: nodeSelector excludes Nodes by their labels.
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
                        x-kubernetes-validations:
                        - message: 'must not be empty: it would exclude every Node'
                          rule: (has(self.matchLabels) && size(self.matchLabels) >
                            0) || (has(self.matchExpressions) && size(self.matchExpressions)
                            > 0)
                      untilEmpty:
                        description: untilEmpty cordons an excluded Node, and lets
                          it go once something else has moved its pods.
                        type: boolean
                    type: object
                  freezes:
                    description: freezes are the times in which no outdated Machine
                      starts to drain, whatever the windows say.
                    items:
                      description: Freeze is one span of time.
                      properties:
                        from:
                          description: from is the first instant of the freeze.
                          format: date-time
                          type: string
                        until:
                          description: until is the first instant after it.
                          format: date-time
                          type: string
                      required:
                      - from
                      - until
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .until
                        message: must be after from
                        rule: self.until > self.from
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: atomic
                  maxAgeSeconds:
                    description: |-
                      maxAgeSeconds replaces Machines that are older, one at a time in each pool, the replacement first. Windows, freezes
                      and exclusions apply. Absent is no limit.
                    format: int32
                    minimum: 60
                    type: integer
                  maxConcurrentClusters:
                    description: maxConcurrentClusters limits how many of this policy's
                      Clusters roll at once. Absent is no limit.
                    format: int32
                    minimum: 1
                    type: integer
                  maxConcurrentDrains:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      maxConcurrentDrains limits the drains among this policy's Machines in one Cluster: a count, or a
                      percentage that is rounded down but is at least 1. Absent is no limit.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count of at least 1, or a percentage from
                        1% to 100%
                      rule: 'type(self) == int ? self >= 1 : self.matches(''^(([1-9][0-9]?|100)
                        ?%|[1-9][0-9]{0,5})$'')'
                  replaceFirst:
                    description: replaceFirst gets a replacement first even where
                      Cluster API would make none until the Machine is gone.
                    type: boolean
                  windows:
                    description: windows are the times in which an outdated Machine
                      may start to drain. Absent is any time.
                    items:
                      description: Window is a weekly span of wall-clock time.
                      properties:
                        days:
                          description: days on which the window opens, such as Sat,
                            Saturday or Mon-Thu, in any case. Absent is every day.
                          items:
                            maxLength: 24
                            type: string
                          maxItems: 7
                          type: array
                          x-kubernetes-list-type: atomic
                        end:
                          description: end is when the window closes. One that is
                            not after start is on the next day.
                          pattern: ^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)(:00)?$
                          type: string
                        start:
                          description: start is when the window opens, such as 9:00
                            or 21:30.
                          pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9](:00)?$
                          type: string
                        timeZone:
                          description: timeZone is an IANA name such as Europe/Berlin.
                            Default UTC.
                          maxLength: 64
                          type: string
                      required:
                      - end
                      - start
                      type: object
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
            required:
            - machineSelector
            type: object
          status:
            default:
              observedGeneration: -1
            description: LifecyclePolicyStatus sums up the Machines that a policy
              selects. Under DryRun it says what would be so.
            properties:
              conditions:
                description: conditions are Ready, Reconciling, Stalled, RolloutComplete,
                  Conflicting and, while it applies, Limited.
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
              degraded:
                description: degraded is how many Machines fail a gate under Continuous
                  enforcement.
                format: int32
                type: integer
              excluded:
                description: excluded is how many outdated Machines are left out of
                  their rollout.
                format: int32
                type: integer
              held:
                description: held is how many Machines Interlock holds, other than
                  excluded ones.
                format: int32
                type: integer
              machines:
                description: machines is how many Machines the policy governs.
                format: int32
                type: integer
              observedGeneration:
                description: observedGeneration is the generation that this status
                  describes.
                format: int64
                type: integer
              passed:
                description: passed is how many Machines in service have NodeReadyPlusPlus
                  True.
                format: int32
                type: integer
              pending:
                description: pending is how many Machines in service have not passed,
                  or are not Ready.
                format: int32
                type: integer
              rollouts:
                description: rollouts lists the pools, unfinished ones first, up to
                  50.
                items:
                  description: RolloutStatus is the progress of one pool of Machines.
                  properties:
                    canary:
                      description: canary is set from the first drain under replacement.canary
                        until the rollout ends.
                      properties:
                        checks:
                          description: checks has the last reading of each.
                          items:
                            description: CheckStatus is what a canary's check last
                              said.
                            properties:
                              message:
                                description: message has the value that was read,
                                  or the workloads at fault.
                                type: string
                              name:
                                description: name is the check's.
                                type: string
                              result:
                                description: result is Passed, Failed, Unknown or
                                  Overruled.
                                type: string
                              since:
                                description: since is from when the check has said
                                  this.
                                format: date-time
                                type: string
                            required:
                            - name
                            - result
                            - since
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        soakFrom:
                          description: soakFrom is when the step's soak began, not
                            counting time that no passing reading has covered.
                          format: date-time
                          type: string
                        soakUntil:
                          description: soakUntil is when it will end. Both are absent
                            while a check does not pass.
                          format: date-time
                          type: string
                        step:
                          description: step is the current one, counted from 1. It
                            is over steps once the last has ended.
                          format: int32
                          type: integer
                        steps:
                          description: steps is how many there are for this pool.
                          format: int32
                          type: integer
                      required:
                      - step
                      - steps
                      type: object
                    cluster:
                      description: cluster is the name of the pool's Cluster.
                      type: string
                    complete:
                      description: complete is true when only excluded Machines remain
                        of the old ones, and the new ones have passed.
                      type: boolean
                    desired:
                      description: desired is the owner's number of replicas.
                      format: int32
                      type: integer
                    excluded:
                      description: excluded is how many outdated Machines are left
                        running.
                      format: int32
                      type: integer
                    held:
                      description: held is how many Machines Interlock holds, other
                        than excluded ones.
                      format: int32
                      type: integer
                    kind:
                      description: kind of the pool's owner, such as MachineDeployment.
                      type: string
                    message:
                      description: message says what the pool waits for, and how to
                        end that.
                      type: string
                    name:
                      description: name of the pool's owner.
                      type: string
                    new:
                      description: new is how many Machines are up to date and not
                        deleting.
                      format: int32
                      type: integer
                    observedGeneration:
                      description: observedGeneration is the generation of the pool's
                        owner that this entry describes. A control plane has none.
                      format: int64
                      type: integer
                    old:
                      description: old is how many outdated Machines remain, other
                        than excluded ones.
                      format: int32
                      type: integer
                    passed:
                      description: passed is how many of the new Machines have passed.
                      format: int32
                      type: integer
                    reason:
                      description: reason is set while a canary, a wave or maxConcurrentClusters
                        holds the pool, and is one of the Held condition's.
                      type: string
                    release:
                      description: release is the name of the change, from the pool's
                        template.
                      type: string
                  required:
                  - cluster
                  - complete
                  - desired
                  - excluded
                  - held
                  - kind
                  - name
                  - new
                  - old
                  - passed
                  type: object
                maxItems: 50
                type: array
                x-kubernetes-list-type: atomic
              waiting:
                description: waiting lists Machines that are pending or held, stalled
                  ones first, up to 20.
                items:
                  description: MachineWait says what one Machine waits for.
                  properties:
                    machine:
                      description: machine is the Machine's name.
                      type: string
                    message:
                      description: message is the start of that condition's message.
                      type: string
                    reason:
                      description: reason is that of the Machine's Held or NodeReadyPlusPlus
                        condition.
                      type: string
                  required:
                  - machine
                  - reason
                  type: object
                maxItems: 20
                type: array
                x-kubernetes-list-type: atomic
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
