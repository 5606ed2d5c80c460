---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
  name: machinehooks.interlock.cluster.x-k8s.io
spec:
  group: interlock.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    - interlock
    kind: MachineHook
    listKind: MachineHookList
    plural: machinehooks
    shortNames:
    - mhook
    singular: machinehook
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.timeoutSeconds
      name: Timeout
      type: integer
    - jsonPath: .spec.onFailure
      name: On Failure
      type: string
    - jsonPath: .spec.runOn
      name: Run On
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: MachineHook is something to run, call or wait for at a point
          in a Machine's life. A Machine asks for it by name.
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
            description: MachineHookSpec is what a hook does. It has exactly one kind.
            properties:
              approval:
                description: approval waits for a person's annotation.
                properties:
                  message:
                    description: message tells the approver what to check.
                    maxLength: 1024
                    type: string
                type: object
              http:
                description: http sends the Machine's facts, or a body of your own,
                  as JSON.
                properties:
                  body:
                    description: |-
                      body is CEL over node, machine, cluster, facts, now and secret. Its value is sent as JSON, in place of the facts.
                      A key body.NAME of the Secret is then no header, but secret.NAME here.
                    maxLength: 16384
                    type: string
                  method:
                    description: method is POST, PUT, PATCH, DELETE or GET. Default
                      POST. A GET has no body.
                    maxLength: 16
                    type: string
                  secretName:
                    description: |-
                      secretName names a Secret in the hook's namespace. Its key ca.crt is the CA to trust, its key url is the
                      URL, and every other key is a header.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  successCodes:
                    description: successCodes are the status codes that mean success.
                      Default every 2xx but 202, which means "ask again".
                    items:
                      format: int32
                      maximum: 499
                      minimum: 200
                      type: integer
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: set
                  url:
                    description: url to call. Leave it out to take it from the Secret,
                      if it is a secret itself.
                    maxLength: 2048
                    pattern: ^(?i)https?://[^\s/?#@]+([/?]\S*)?$
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .url
                  message: needs a url, or a secretName whose Secret has one
                  rule: has(self.url) || has(self.secretName)
              job:
                description: job runs a Job from a full template.
                properties:
                  namespace:
                    description: namespace of the Job in the workload cluster. Default
                      kube-system.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  runIn:
                    default: Management
                    description: runIn is the Management cluster, the Workload cluster,
                      or the Machine's own Node there.
                    enum:
                    - Management
                    - Workload
                    - Node
                    type: string
                  template:
                    description: |-
                      template is the Job's metadata and spec. Its schema is left out of the CRD, which would otherwise be too
                      large for kubectl apply; the webhook checks it.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - template
                type: object
                x-kubernetes-validations:
                - fieldPath: .namespace
                  message: 'applies to the workload cluster only: in the management
                    cluster a Job runs in the hook''s namespace'
                  rule: '!has(self.__namespace__) || (has(self.runIn) && self.runIn
                    != ''Management'')'
              onFailure:
                default: Hold
                description: onFailure Hold keeps the Machine until the hook is retried
                  or released. Continue moves on.
                enum:
                - Hold
                - Continue
                type: string
              runOn:
                default:
                - Rollout
                - ScaleDown
                - Manual
                - Remediation
                description: runOn lists the causes of deletion for which the hook
                  runs. Rollout includes Expiry. A readiness gate ignores it.
                items:
                  description: DeletionCause is why a Machine is being deleted.
                  enum:
                  - Rollout
                  - Expiry
                  - ScaleDown
                  - Manual
                  - Remediation
                  - ClusterDeletion
                  type: string
                maxItems: 6
                minItems: 1
                type: array
                x-kubernetes-list-type: set
              script:
                description: script runs shell text as a Job.
                properties:
                  env:
                    description: env adds environment variables.
                    items:
                      description: EnvVar represents an environment variable present
                        in a Container.
                      properties:
                        name:
                          description: |-
                            Name of the environment variable.
                            May consist of any printable ASCII characters except '='.
                          type: string
                        value:
                          description: |-
                            Variable references $(VAR_NAME) are expanded
                            using the previously defined environment variables in the container and
                            any service environment variables. If a variable cannot be resolved,
                            the reference in the input string will be unchanged. Double $$ are reduced
                            to a single $, which allows for escaping the $(VAR_NAME) syntax: i.e.
                            "$$(VAR_NAME)" will produce the string literal "$(VAR_NAME)".
                            Escaped references will never be expanded, regardless of whether the variable
                            exists or not.
                            Defaults to "".
                          type: string
                        valueFrom:
                          description: Source for the environment variable's value.
                            Cannot be used if value is not empty.
                          properties:
                            configMapKeyRef:
                              description: Selects a key of a ConfigMap.
                              properties:
                                key:
                                  description: |-
                                    The key to select from the ConfigMap's Data field.
                                    Keys in the BinaryData field are not currently propagated to container env vars.
                                  type: string
                                name:
                                  default: ""
                                  description: |-
                                    Name of the referent.
                                    This field is effectively required, but due to backwards compatibility is
                                    allowed to be empty. Instances of this type with an empty value here are
                                    almost certainly wrong.
                                    More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names
                                  type: string
                                optional:
                                  description: Specify whether the ConfigMap or its
                                    key must be defined
                                  type: boolean
                              required:
                              - key
                              type: object
                              x-kubernetes-map-type: atomic
                            fieldRef:
                              description: |-
                                Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels['<KEY>']`, `metadata.annotations['<KEY>']`,
                                spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs.
                              properties:
                                apiVersion:
                                  description: Version of the schema the FieldPath
                                    is written in terms of, defaults to "v1".
                                  type: string
                                fieldPath:
                                  description: Path of the field to select in the
                                    specified API version.
                                  type: string
                              required:
                              - fieldPath
                              type: object
                              x-kubernetes-map-type: atomic
                            fileKeyRef:
                              description: |-
                                FileKeyRef selects a key of the env file.
                                Requires the EnvFiles feature gate to be enabled.
                              properties:
                                key:
                                  description: |-
                                    The key within the env file. An invalid key will prevent the pod from starting.
                                    The keys defined within a source may consist of any printable ASCII characters except '='.
                                    During Alpha stage of the EnvFiles feature gate, the key size is limited to 128 characters.
                                  type: string
                                optional:
                                  default: false
                                  description: |-
                                    Specify whether the file or its key must be defined. If the file or key
                                    does not exist, then the env var is not published.
                                    If optional is set to true and the specified key does not exist,
                                    the environment variable will not be set in the Pod's containers.

                                    If optional is set to false and the specified key does not exist,
                                    an error will be returned during Pod creation.
                                  type: boolean
                                path:
                                  description: |-
                                    The path within the volume from which to select the file.
                                    Must be relative and may not contain the '..' path or start with '..'.
                                  type: string
                                volumeName:
                                  description: The name of the volume mount containing
                                    the env file.
                                  type: string
                              required:
                              - key
                              - path
                              - volumeName
                              type: object
                              x-kubernetes-map-type: atomic
                            resourceFieldRef:
                              description: |-
                                Selects a resource of the container: only resources limits and requests
                                (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported.
                              properties:
                                containerName:
                                  description: 'Container name: required for volumes,
                                    optional for env vars'
                                  type: string
                                divisor:
                                  anyOf:
                                  - type: integer
                                  - type: string
                                  description: Specifies the output format of the
                                    exposed resources, defaults to "1"
                                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                  x-kubernetes-int-or-string: true
                                resource:
                                  description: 'Required: resource to select'
                                  type: string
                              required:
                              - resource
                              type: object
                              x-kubernetes-map-type: atomic
                            secretKeyRef:
                              description: Selects a key of a secret in the pod's
                                namespace
                              properties:
                                key:
                                  description: The key of the secret to select from.  Must
                                    be a valid secret key.
                                  type: string
                                name:
                                  default: ""
                                  description: |-
                                    Name of the referent.
                                    This field is effectively required, but due to backwards compatibility is
                                    allowed to be empty. Instances of this type with an empty value here are
                                    almost certainly wrong.
                                    More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names
                                  type: string
                                optional:
                                  description: Specify whether the Secret or its key
                                    must be defined
                                  type: boolean
                              required:
                              - key
                              type: object
                              x-kubernetes-map-type: atomic
                          type: object
                      required:
                      - name
                      type: object
                    maxItems: 128
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  image:
                    description: image is the container image, which needs /bin/sh.
                    maxLength: 512
                    minLength: 1
                    type: string
                  namespace:
                    description: namespace of the Job in the workload cluster. Default
                      kube-system.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  runAsUser:
                    description: runAsUser runs the script as this user and not as
                      the image's, with all that the restricted Pod Security level
                      asks for.
                    format: int32
                    minimum: 1
                    type: integer
                  runIn:
                    default: Management
                    description: runIn is the Management cluster, the Workload cluster,
                      or the Machine's own Node there.
                    enum:
                    - Management
                    - Workload
                    - Node
                    type: string
                  serviceAccountName:
                    description: serviceAccountName is the pod's service account.
                    maxLength: 253
                    type: string
                  source:
                    description: source is the shell text. The Machine's facts reach
                      it as INTERLOCK_* environment variables.
                    maxLength: 65536
                    minLength: 1
                    type: string
                required:
                - image
                - source
                type: object
                x-kubernetes-validations:
                - fieldPath: .namespace
                  message: 'applies to the workload cluster only: in the management
                    cluster a Job runs in the hook''s namespace'
                  rule: '!has(self.__namespace__) || (has(self.runIn) && self.runIn
                    != ''Management'')'
              timeoutSeconds:
                default: 600
                description: timeoutSeconds is how long the hook has to succeed before
                  it has failed.
                format: int32
                minimum: 1
                type: integer
              wait:
                description: wait waits until an expression is true.
                properties:
                  expression:
                    description: expression is CEL over machine, node and cluster.
                    maxLength: 4096
                    minLength: 1
                    type: string
                required:
                - expression
                type: object
            type: object
            x-kubernetes-validations:
            - message: needs exactly one of script, job, http, wait and approval
              rule: '[has(self.script), has(self.job), has(self.http), has(self.wait),
                has(self.approval)].exists_one(set, set)'
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 63 characters, to fit in an annotation's
            key
          rule: size(self.metadata.name) <= 63
        - message: metadata.name is the name of a built-in hook
          rule: '!(self.metadata.name in [''interlock-wait-for-replacement'', ''interlock-drain'',
            ''interlock-wait-for-drain'', ''kcp-cleanup''])'
    served: true
    storage: true
    subresources: {}
