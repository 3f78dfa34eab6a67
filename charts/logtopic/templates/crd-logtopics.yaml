{{- if .Values.crds.install }}
# Generated from the schemas in crds/ by `npm run generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: logtopics.logtopic.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: logtopic.dev
  scope: Namespaced
  names:
    kind: LogTopic
    plural: logtopics
    singular: logtopic
    shortNames:
      - lt
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.brokers.count
          statusReplicasPath: .status.brokers
          labelSelectorPath: .status.selector
      additionalPrinterColumns:
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].status
        - name: State
          type: string
          jsonPath: .status.state
        - name: Partitions
          type: integer
          jsonPath: .spec.partitions
        - name: Brokers
          type: integer
          jsonPath: .status.brokers
        - name: In-Sync
          type: string
          jsonPath: .status.observed.inSync
        - name: Write-Rate
          type: string
          jsonPath: .status.observed.writeRate
        - name: Size
          type: string
          jsonPath: .status.observed.size
        - name: Topic
          type: string
          jsonPath: .spec.topicName
        - name: Lag
          type: integer
          jsonPath: .status.observed.worstLag
          priority: 1
        - name: Disk
          type: string
          jsonPath: .status.sizing.disk
          priority: 1
        - name: Memory
          type: string
          jsonPath: .status.sizing.memory
          priority: 1
        - name: Host
          type: string
          jsonPath: .spec.hostedBy
          priority: 1
        - name: Endpoint
          type: string
          jsonPath: .status.endpoint
          priority: 1
        - name: Message
          type: string
          jsonPath: .status.message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              default: {}
              type: object
              properties:
                topicName:
                  type: string
                  maxLength: 249
                  pattern: ^[a-zA-Z0-9._-]+$
                  description: "What clients call the topic: any name that Kafka allows. It cannot change. Default: metadata.name."
                partitions:
                  default: 1
                  type: integer
                  minimum: 1
                  maximum: 10000
                  description: How many ordered logs the topic is split into. It can only grow.
                  x-kubernetes-validations:
                    - rule: self >= oldSelf
                      message: "partitions can only grow: removing one would delete its records"
                replicas:
                  default: 3
                  type: integer
                  minimum: 1
                  maximum: 9
                  description: "The replication factor: how many brokers keep each partition."
                minInSync:
                  type: integer
                  minimum: 1
                  maximum: 9
                  description: "Writes are refused with fewer replicas in sync. Default: a majority."
                durability:
                  default: fsync
                  type: string
                  enum:
                    - fsync
                    - replicated
                  description: A write is acknowledged once every in-sync replica has it on disk (fsync) or in memory (replicated).
                traffic:
                  type: object
                  properties:
                    writeRate:
                      description: "Bytes written a second to the whole topic, as stored (after compression). Assumed: 10Ki."
                      x-kubernetes-int-or-string: true
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$
                      maxLength: 32
                      x-kubernetes-validations:
                        - rule: "!quantity(string(self)).isLessThan(quantity('1')) && !quantity(string(self)).isGreaterThan(quantity('7Pi'))"
                          message: must be a size from 1 to 7Pi
                    readers:
                      type: integer
                      minimum: 0
                      maximum: 100000
                      description: "How many consumers or groups each read everything. Assumed: 1."
                    cacheWindow:
                      type: string
                      maxLength: 32
                      pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w))+$
                      description: "Readers up to this far behind are served from memory. Assumed: 5m."
                  description: The load to size the brokers for.
                retention:
                  type: object
                  properties:
                    time:
                      type: string
                      maxLength: 32
                      pattern: ^forever$|^([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w))+$
                      description: "How long records are kept, or forever. Default: 7d."
                      x-kubernetes-validations:
                        - rule: self == 'forever' || self.matches('[1-9]')
                          message: must be longer than zero
                    size:
                      description: "The most that one replica of the topic keeps, split evenly over its partitions. Default: no limit."
                      x-kubernetes-int-or-string: true
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$
                      maxLength: 32
                      x-kubernetes-validations:
                        - rule: "!quantity(string(self)).isLessThan(quantity('1')) && !quantity(string(self)).isGreaterThan(quantity('7Pi'))"
                          message: must be a size from 1 to 7Pi
                  description: "When old records are deleted: at whichever limit comes first."
                cleanup:
                  default: delete
                  type: string
                  enum:
                    - delete
                    - compact
                    - compact-and-delete
                  description: Whether to delete by retention, to keep only the latest record of each key, or both.
                compaction:
                  type: object
                  properties:
                    minLag:
                      type: string
                      maxLength: 32
                      pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w))+$
                      description: "A record is not compacted away before it is this old. Default: 0s."
                    maxLag:
                      type: string
                      maxLength: 32
                      pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w))+$
                      description: "Compaction starts once a record has waited this long for it. Default: 1h."
                      x-kubernetes-validations:
                        - rule: self == 'forever' || self.matches('[1-9]')
                          message: must be longer than zero
                    tombstoneRetention:
                      type: string
                      maxLength: 32
                      pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w))+$
                      description: "How long readers can still see that a key was deleted. Default: 1d."
                  description: Timing of compaction, where cleanup asks for it.
                segment:
                  type: object
                  properties:
                    size:
                      description: "A segment file is closed at this size. Default: about a sixteenth of a partition."
                      x-kubernetes-int-or-string: true
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$
                      maxLength: 32
                      x-kubernetes-validations:
                        - rule: "!quantity(string(self)).isLessThan(quantity('1Ki')) && !quantity(string(self)).isGreaterThan(quantity('1Gi'))"
                          message: must be a size from 1Ki to 1Gi
                    time:
                      type: string
                      maxLength: 32
                      pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w))+$
                      description: "A segment file is closed at this age. Default: a quarter of retention.time, at most 1d."
                      x-kubernetes-validations:
                        - rule: self == 'forever' || self.matches('[1-9]')
                          message: must be longer than zero
                  description: A partition's files. Retention deletes whole ones.
                timestamps:
                  default: create
                  type: string
                  enum:
                    - create
                    - append
                  description: Whether a record carries the producer's time (create) or the broker's (append).
                maxBatchSize:
                  description: "The largest batch, and so the largest record. Default: 1Mi."
                  x-kubernetes-int-or-string: true
                  pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$
                  maxLength: 32
                  x-kubernetes-validations:
                    - rule: "!quantity(string(self)).isLessThan(quantity('1Ki')) && !quantity(string(self)).isGreaterThan(quantity('16Mi'))"
                      message: must be a size from 1Ki to 16Mi
                archive:
                  type: object
                  properties:
                    url:
                      type: string
                      maxLength: 512
                      pattern: ^s3:\/\/[A-Za-z0-9][A-Za-z0-9._-]{1,254}(\/[^\x00-\x1f\x7f]*)?$
                      description: The bucket and any prefix, like s3://bucket/prefix. The bucket must exist.
                    endpoint:
                      type: string
                      maxLength: 300
                      pattern: ^https?:\/\/[^/@?# ]+\/?$
                      description: "The store's address. Default: AWS_ENDPOINT_URL, or Amazon's."
                    region:
                      type: string
                      maxLength: 63
                      pattern: ^[A-Za-z0-9-]+$
                      description: "Default: AWS_REGION, or us-east-1."
                    pathStyle:
                      type: boolean
                      description: "Whether the bucket's name goes in the path, and not in the host name. Default: true with an endpoint."
                    ca:
                      type: string
                      maxLength: 16384
                      description: "The PEM certificate of the store's CA. Default: the public CAs."
                    secretName:
                      type: string
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      description: "A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and any AWS_SESSION_TOKEN. Default: the pod's own identity."
                    keepLocal:
                      type: string
                      maxLength: 32
                      pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w))+$
                      description: "How long the volumes keep records. Not for a compacted topic. Default: all of the retention."
                      x-kubernetes-validations:
                        - rule: self == 'forever' || self.matches('[1-9]')
                          message: must be longer than zero
                    every:
                      type: string
                      maxLength: 32
                      pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w))+$
                      description: "How often new records and offsets are uploaded: about what a lost cluster loses. Default: 1m."
                      x-kubernetes-validations:
                        - rule: self == 'forever' || self.matches('[1-9]')
                          message: must be longer than zero
                    takeOverFrom:
                      type: string
                      maxLength: 64
                      description: The owner that the ArchiveReady condition names, if cloned volumes are to write its archive.
                  required:
                    - url
                  description: "Keeps the topic's history in an S3-compatible store. Default: the host's, or none."
                restoreFrom:
                  type: object
                  properties:
                    url:
                      type: string
                      maxLength: 512
                      pattern: ^s3:\/\/[A-Za-z0-9][A-Za-z0-9._-]{1,254}(\/[^\x00-\x1f\x7f]*)?$
                      description: The bucket and any prefix, like s3://bucket/prefix. The bucket must exist.
                    endpoint:
                      type: string
                      maxLength: 300
                      pattern: ^https?:\/\/[^/@?# ]+\/?$
                      description: "The store's address. Default: AWS_ENDPOINT_URL, or Amazon's."
                    region:
                      type: string
                      maxLength: 63
                      pattern: ^[A-Za-z0-9-]+$
                      description: "Default: AWS_REGION, or us-east-1."
                    pathStyle:
                      type: boolean
                      description: "Whether the bucket's name goes in the path, and not in the host name. Default: true with an endpoint."
                    ca:
                      type: string
                      maxLength: 16384
                      description: "The PEM certificate of the store's CA. Default: the public CAs."
                    secretName:
                      type: string
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      description: "A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and any AWS_SESSION_TOKEN. Default: the pod's own identity."
                    topic:
                      type: string
                      maxLength: 249
                      pattern: ^[a-zA-Z0-9._-]+$
                      description: "The archived topic's name. Default: this topic's."
                    topicId:
                      type: string
                      maxLength: 64
                      description: Its id, if the archive has several topics of that name.
                  required:
                    - url
                  description: Fills a new, empty topic from an archive. Once done, it has no effect.
                storage:
                  type: object
                  properties:
                    className:
                      type: string
                      maxLength: 253
                      description: "The volumes' StorageClass. Default: the cluster's. Volumes that exist keep theirs."
                    size:
                      description: "Each broker's volume. It can grow, but not shrink. Default: from traffic and retention."
                      x-kubernetes-int-or-string: true
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$
                      maxLength: 32
                      x-kubernetes-validations:
                        - rule: "!quantity(string(self)).isLessThan(quantity('1Mi')) && !quantity(string(self)).isGreaterThan(quantity('7Pi'))"
                          message: must be a size from 1Mi to 7Pi
                    growUpTo:
                      description: "Volumes that are 80% full grow by half, up to this size. Default: they do not."
                      x-kubernetes-int-or-string: true
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$
                      maxLength: 32
                      x-kubernetes-validations:
                        - rule: "!quantity(string(self)).isLessThan(quantity('1Mi')) && !quantity(string(self)).isGreaterThan(quantity('7Pi'))"
                          message: must be a size from 1Mi to 7Pi
                    guestLimit:
                      description: "The most that guests together may add to each volume. A guest that asks for more is refused. Default: no limit."
                      x-kubernetes-int-or-string: true
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$
                      maxLength: 32
                      x-kubernetes-validations:
                        - rule: "!quantity(string(self)).isLessThan(quantity('1Mi')) && !quantity(string(self)).isGreaterThan(quantity('7Pi'))"
                          message: must be a size from 1Mi to 7Pi
                    onDelete:
                      type: string
                      enum:
                        - retain
                        - delete
                      description: "Whether the records outlive the LogTopic, so that applying it again brings them back. Default: retain."
                  x-kubernetes-validations:
                    - rule: "!has(self.size) || !has(self.growUpTo) || !quantity(string(self.growUpTo)).isLessThan(quantity(string(self.size)))"
                      message: growUpTo must be at least size
                  description: The brokers' volumes.
                brokers:
                  type: object
                  properties:
                    count:
                      type: integer
                      minimum: 1
                      maximum: 1000
                      description: "How many brokers. Default: replicas, or more if the traffic needs them."
                    failoverTimeout:
                      type: string
                      maxLength: 32
                      pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w))+$
                      description: "How long a broker may be silent before another takes over, from 100ms. Default: 2s."
                      x-kubernetes-validations:
                        - rule: self == 'forever' || self.matches('[1-9]')
                          message: must be longer than zero
                    moveRate:
                      description: "Bytes a second at which a replica is copied when it moves. Four partitions move at a time. Default: 50Mi."
                      x-kubernetes-int-or-string: true
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$
                      maxLength: 32
                      x-kubernetes-validations:
                        - rule: "!quantity(string(self)).isLessThan(quantity('1Ki')) && !quantity(string(self)).isGreaterThan(quantity('7Pi'))"
                          message: must be a size from 1Ki to 7Pi
                    replaceAfter:
                      type: string
                      maxLength: 32
                      pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w))+$
                      description: "A broker whose node has been down for this long is replaced, and its volume deleted, if that is safe. Default: never."
                      x-kubernetes-validations:
                        - rule: self == 'forever' || self.matches('[1-9]')
                          message: must be longer than zero
                    kafka:
                      type: boolean
                      description: "Whether the brokers also speak Kafka's protocol, on port 9092. Default: false."
                    external:
                      type: object
                      properties:
                        type:
                          type: string
                          enum:
                            - LoadBalancer
                            - NodePort
                          description: "The kind of Service. Default: LoadBalancer."
                        host:
                          type: string
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          description: "The name or IPv4 address that clients dial. Default: the load balancer's own."
                        annotations:
                          type: object
                          additionalProperties:
                            type: string
                          description: Annotations for the Service.
                        sourceRanges:
                          maxItems: 100
                          type: array
                          items:
                            type: string
                            maxLength: 50
                          description: "The networks that the load balancer lets in, like 10.0.0.0/8. Default: all."
                      x-kubernetes-validations:
                        - rule: "!has(self.type) || self.type != 'NodePort' || has(self.host) && !has(self.sourceRanges)"
                          message: a NodePort needs host, a name or address of the nodes, and cannot have sourceRanges
                      description: One Service through which other networks reach every broker. It needs access.tls.
                    image:
                      type: string
                      minLength: 1
                      description: "Pins the brokers' image. Default: the operator's own, so that upgrading it rolls them."
                    resources:
                      type: object
                      properties:
                        requests:
                          type: object
                          properties:
                            cpu:
                              description: Cores, like 2 or 500m.
                              x-kubernetes-int-or-string: true
                              pattern: ^[0-9]+(\.[0-9]+)?m?$
                              maxLength: 32
                            memory:
                              description: Memory, page cache included.
                              x-kubernetes-int-or-string: true
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$
                              maxLength: 32
                              x-kubernetes-validations:
                                - rule: "!quantity(string(self)).isLessThan(quantity('128Mi')) && !quantity(string(self)).isGreaterThan(quantity('7Pi'))"
                                  message: must be a size from 128Mi to 7Pi
                          description: What each broker is sure to get.
                        limits:
                          type: object
                          properties:
                            cpu:
                              description: Cores, like 2 or 500m.
                              x-kubernetes-int-or-string: true
                              pattern: ^[0-9]+(\.[0-9]+)?m?$
                              maxLength: 32
                            memory:
                              description: Memory, page cache included.
                              x-kubernetes-int-or-string: true
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$
                              maxLength: 32
                              x-kubernetes-validations:
                                - rule: "!quantity(string(self)).isLessThan(quantity('128Mi')) && !quantity(string(self)).isGreaterThan(quantity('7Pi'))"
                                  message: must be a size from 128Mi to 7Pi
                          description: "The most that each broker may use. Default: its memory request, and any CPU."
                      description: Overrides the CPU and memory that follow from the traffic.
                    podTemplate:
                      type: object
                      properties:
                        metadata:
                          type: object
                          properties:
                            labels:
                              type: object
                              additionalProperties:
                                type: string
                              description: Labels for the pods.
                            annotations:
                              type: object
                              additionalProperties:
                                type: string
                              description: Annotations for the pods.
                          description: Added to the pods' metadata.
                        spec:
                          description: "Fields of a pod spec: affinity, dnsConfig, imagePullSecrets, nodeSelector, priorityClassName, runtimeClassName, schedulerName, securityContext, terminationGracePeriodSeconds, tolerations and topologySpreadConstraints. Each replaces the operator's own."
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      description: Labels, scheduling and the like for the brokers' pods.
                  description: The topic's own brokers.
                access:
                  type: object
                  properties:
                    grants:
                      maxItems: 200
                      type: array
                      items:
                        type: object
                        properties:
                          serviceAccount:
                            type: string
                            maxLength: 317
                            pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?\/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            description: "A ServiceAccount: NAME in the topic's namespace, or NAMESPACE/NAME."
                          user:
                            type: string
                            minLength: 1
                            maxLength: 253
                            description: A user of the OIDC provider.
                          userGroup:
                            type: string
                            minLength: 1
                            maxLength: 253
                            description: Every user whom the OIDC provider lists in this group.
                          can:
                            minItems: 1
                            maxItems: 3
                            type: array
                            items:
                              type: string
                              enum:
                                - produce
                                - consume
                                - admin
                            description: What it may do. No right includes another.
                          groups:
                            maxItems: 100
                            type: array
                            items:
                              type: string
                              minLength: 1
                              maxLength: 250
                            description: "The consumer groups as which it may consume; a last * stands for any ending. Default: any."
                          transactionalIds:
                            maxItems: 100
                            type: array
                            items:
                              type: string
                              minLength: 1
                              maxLength: 250
                            description: "The transactional ids with which it may produce; a last * stands for any ending. Default: any."
                        required:
                          - can
                        x-kubernetes-validations:
                          - rule: "[has(self.serviceAccount), has(self.user), has(self.userGroup)].exists_one(given, given)"
                            message: a grant names exactly one of serviceAccount, user and userGroup
                      description: Who may use this topic, beside the holders of its own tokens.
                    keys:
                      minItems: 1
                      maxItems: 16
                      type: array
                      items:
                        type: string
                        maxLength: 40
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      description: "Names of the signing keys. Add one at the end to rotate; remove one to end its tokens. Default: [initial]."
                    oidc:
                      type: object
                      properties:
                        issuer:
                          type: string
                          maxLength: 2000
                          pattern: ^(https:\/\/[^/?#\s]+|http:\/\/(localhost|127\.0\.0\.1)(:[0-9]+)?)(\/[^?#\s]*)?$
                          description: The provider's URL, exactly as its tokens give it in iss.
                        audience:
                          type: string
                          minLength: 1
                          maxLength: 253
                          description: "What its tokens must have in aud: as a rule, the client id."
                        userClaim:
                          type: string
                          minLength: 1
                          maxLength: 253
                          description: "The claim that names the user. Default: sub."
                        groupsClaim:
                          type: string
                          minLength: 1
                          maxLength: 253
                          description: "The claim that lists the user's groups. Default: groups."
                        ca:
                          type: string
                          maxLength: 65536
                          description: "The CA of the provider's certificate, in PEM. Default: the public ones."
                      required:
                        - issuer
                        - audience
                      description: An OpenID Connect provider whose users can be granted rights.
                    tls:
                      type: object
                      properties:
                        enabled:
                          type: boolean
                          description: Whether clients and replicas must use TLS.
                        secretName:
                          type: string
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          description: "A Secret of type kubernetes.io/tls, as cert-manager writes it. Default: the operator makes a CA."
                        lifetime:
                          type: string
                          maxLength: 32
                          pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w))+$
                          description: "Of the operator's certificates, from 1m to 365d. Each is renewed with a third left. Default: 90d."
                          x-kubernetes-validations:
                            - rule: self == 'forever' || self.matches('[1-9]')
                              message: must be longer than zero
                      required:
                        - enabled
                      description: "Encryption, for clients and between replicas. Default: none."
                    origins:
                      maxItems: 100
                      type: array
                      items:
                        type: string
                        maxLength: 300
                        pattern: ^https?:\/\/[A-Za-z0-9][-A-Za-z0-9.]*(:[0-9]{1,4}|:[1-5][0-9]{4}|:6[0-4][0-9]{3})?$
                      description: Web pages that may connect, such as https://app.example.com, beside those on localhost.
                    hosts:
                      maxItems: 100
                      type: array
                      items:
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      description: Names under which the brokers are reached, such as an Ingress's, beside those of their Services.
                    quotas:
                      maxItems: 100
                      type: array
                      items:
                        type: object
                        properties:
                          identity:
                            type: string
                            minLength: 1
                            maxLength: 340
                            description: "Such as token:orders, serviceaccount:shop/billing or user:*. Default: each identity."
                          writeRate:
                            description: "Bytes a second that it may produce. Default: no limit."
                            x-kubernetes-int-or-string: true
                            pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$
                            maxLength: 32
                            x-kubernetes-validations:
                              - rule: "type(self) in [string] && (self.endsWith('i') || self.endsWith('k') || self.endsWith('M') || self.endsWith('G') || self.endsWith('T') || self.endsWith('P')) ? !(self in ['0k', '1k', '0Ki', '0M', '0Mi', '0G', '0Gi'] || self.startsWith('0.') && (self.endsWith('k') || self.endsWith('Ki'))) : double(self) >= 1024.0"
                                message: must be a size of at least 1Ki
                          readRate:
                            description: "Bytes a second that it may consume. Default: no limit."
                            x-kubernetes-int-or-string: true
                            pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$
                            maxLength: 32
                            x-kubernetes-validations:
                              - rule: "type(self) in [string] && (self.endsWith('i') || self.endsWith('k') || self.endsWith('M') || self.endsWith('G') || self.endsWith('T') || self.endsWith('P')) ? !(self in ['0k', '1k', '0Ki', '0M', '0Mi', '0G', '0Gi'] || self.startsWith('0.') && (self.endsWith('k') || self.endsWith('Ki'))) : double(self) >= 1024.0"
                                message: must be a size of at least 1Ki
                          connections:
                            type: integer
                            minimum: 1
                            maximum: 10000
                            description: "Connections that it may have open. Default: 5000."
                      description: Limits for each identity on each broker. The first entry that matches and states a limit sets it.
                    networkPolicy:
                      type: object
                      properties:
                        enabled:
                          type: boolean
                          description: Whether to make a NetworkPolicy for the brokers.
                        from:
                          maxItems: 100
                          type: array
                          items:
                            description: A peer, as in a NetworkPolicy's ingress rule.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          description: "Who may connect, beside the brokers and the operator. Default: the pods of the topic's namespace."
                      required:
                        - enabled
                      description: Keeps other pods from reaching the brokers at all.
                  description: Who may use the topic, and how. A topic with hostedBy can only set grants.
                createdTopics:
                  type: object
                  properties:
                    names:
                      minItems: 1
                      maxItems: 100
                      type: array
                      items:
                        type: string
                        maxLength: 250
                        pattern: ^([a-zA-Z0-9._-]+\*?|\*)$
                      description: The names that programs may use; a last * stands for any ending.
                    maxTopics:
                      type: integer
                      minimum: 1
                      maximum: 5000
                      description: "How many topics there may be. Default: 100."
                    maxPartitions:
                      type: integer
                      minimum: 1
                      maximum: 10000
                      description: "How many partitions they may have together. Default: 500."
                    size:
                      description: "One replica of them all. Past it, their writes are refused. Default: 20Gi."
                      x-kubernetes-int-or-string: true
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$
                      maxLength: 32
                      x-kubernetes-validations:
                        - rule: "!quantity(string(self)).isLessThan(quantity('1Mi')) && !quantity(string(self)).isGreaterThan(quantity('7Pi'))"
                          message: must be a size from 1Mi to 7Pi
                    writeRate:
                      description: "Bytes written a second to them all, for the sizing. Default: 1Mi."
                      x-kubernetes-int-or-string: true
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$
                      maxLength: 32
                      x-kubernetes-validations:
                        - rule: "!quantity(string(self)).isLessThan(quantity('1')) && !quantity(string(self)).isGreaterThan(quantity('7Pi'))"
                          message: must be a size from 1 to 7Pi
                    grants:
                      maxItems: 200
                      type: array
                      items:
                        type: object
                        properties:
                          serviceAccount:
                            type: string
                            maxLength: 317
                            pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?\/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            description: "A ServiceAccount: NAME in the topic's namespace, or NAMESPACE/NAME."
                          user:
                            type: string
                            minLength: 1
                            maxLength: 253
                            description: A user of the OIDC provider.
                          userGroup:
                            type: string
                            minLength: 1
                            maxLength: 253
                            description: Every user whom the OIDC provider lists in this group.
                          can:
                            minItems: 1
                            maxItems: 4
                            type: array
                            items:
                              type: string
                              enum:
                                - produce
                                - consume
                                - admin
                                - manage
                            description: What it may do. No right includes another.
                          topics:
                            minItems: 1
                            maxItems: 100
                            type: array
                            items:
                              type: string
                              maxLength: 250
                              pattern: ^([a-zA-Z0-9._-]+\*?|\*)$
                            description: "On which; a last * stands for any ending. Default: all of names."
                          groups:
                            maxItems: 100
                            type: array
                            items:
                              type: string
                              minLength: 1
                              maxLength: 250
                            description: "The consumer groups as which it may consume; a last * stands for any ending. Default: any."
                          transactionalIds:
                            maxItems: 100
                            type: array
                            items:
                              type: string
                              minLength: 1
                              maxLength: 250
                            description: "The transactional ids with which it may produce; a last * stands for any ending. Default: any."
                        required:
                          - can
                        x-kubernetes-validations:
                          - rule: "[has(self.serviceAccount), has(self.user), has(self.userGroup)].exists_one(given, given)"
                            message: a grant names exactly one of serviceAccount, user and userGroup
                      description: Who may use and manage them. These reach no declared topic.
                  required:
                    - names
                  description: "Lets programs create topics on these brokers. Default: they cannot."
                hostedBy:
                  type: string
                  minLength: 1
                  maxLength: 253
                  description: Another LogTopic of this namespace, whose brokers serve this one too. It cannot change.
              x-kubernetes-validations:
                - rule: "!has(self.minInSync) || self.minInSync <= self.replicas"
                  message: "minInSync cannot be more than replicas: no write could succeed"
                - rule: "!has(self.brokers) || !has(self.brokers.count) || self.brokers.count >= self.replicas"
                  message: "brokers.count must be at least replicas: each replica needs its own broker"
                - rule: "!has(self.hostedBy) || !has(self.brokers)"
                  message: "a topic with hostedBy runs on its host's brokers: set brokers on the host"
                - rule: "!has(self.hostedBy) || !has(self.storage) || !(has(self.storage.className) || has(self.storage.size) || has(self.storage.growUpTo) || has(self.storage.guestLimit))"
                  message: "a topic with hostedBy lies on its host's volumes: of storage, it can only set onDelete"
                - rule: "!has(self.hostedBy) || !has(self.access) || !(has(self.access.keys) || has(self.access.oidc) || has(self.access.tls) || has(self.access.origins) || has(self.access.hosts) || has(self.access.quotas) || has(self.access.networkPolicy))"
                  message: "a topic with hostedBy runs on its host's brokers: of access, it can only set grants"
                - rule: has(self.hostedBy) == has(oldSelf.hostedBy) && (!has(self.hostedBy) || self.hostedBy == oldSelf.hostedBy)
                  message: "hostedBy cannot change, since records do not move between broker sets: make a new topic"
                - rule: has(self.topicName) == has(oldSelf.topicName) && (!has(self.topicName) || self.topicName == oldSelf.topicName)
                  message: "topicName cannot change: make a new topic"
                - rule: "!has(self.archive) || !has(self.archive.keepLocal) || self.cleanup == 'delete'"
                  message: "a compacted topic stays whole on its volumes: remove archive.keepLocal"
                - rule: "!has(self.hostedBy) || !has(self.createdTopics)"
                  message: "a topic with hostedBy runs on its host's brokers: set createdTopics on the host"
                - rule: "!has(self.brokers) || !has(self.brokers.external) || has(self.access) && has(self.access.tls) && self.access.tls.enabled"
                  message: brokers.external needs access.tls.enabled, or tokens and records would cross other networks in the clear
              description: What the topic should be. Every field has a default.
            status:
              type: object
              properties:
                observedGeneration:
                  type: integer
                  minimum: 0
                  maximum: 9007199254740991
                  description: The generation of the spec that this status is about.
                state:
                  type: string
                  description: The worst thing that is true, as one word, or UpToDate. Stale once no operator looks at the topic.
                message:
                  type: string
                  description: What that means, and what to do.
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type:
                        type: string
                        description: Ready, Progressing, Degraded, Spread, StorageReady, AccessReady, ArchiveReady, WithinSpec, DeletionPending, GrowthPending, RecordsRetained or RecordsElsewhere.
                      status:
                        type: string
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                        description: Whether it holds.
                      reason:
                        type: string
                        description: The cause, as one word for programs.
                      message:
                        type: string
                        description: The cause, and what to do, for people.
                      lastTransitionTime:
                        type: string
                        description: When status last changed.
                        format: date-time
                      observedGeneration:
                        type: integer
                        minimum: 0
                        maximum: 9007199254740991
                        description: The generation of the spec that this is about.
                    required:
                      - type
                      - status
                      - reason
                      - message
                      - lastTransitionTime
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - type
                  description: What holds, and what the operator is waiting for.
                endpoint:
                  type: string
                  description: The URL for clients in the cluster.
                kafkaBootstrap:
                  type: string
                  description: The bootstrap.servers for Kafka's clients in the cluster. Present with brokers.kafka.
                externalEndpoint:
                  type: string
                  description: The URL for clients on other networks. Present once brokers.external has an address.
                externalKafkaBootstrap:
                  type: string
                  description: The bootstrap.servers for Kafka's clients on other networks.
                audience:
                  type: string
                  description: What a projected ServiceAccount token must have as its audience.
                topicId:
                  type: string
                  description: Changes only when the topic is made again, empty.
                brokerSet:
                  type: string
                  description: The name of the StatefulSet and the Service that serve the topic.
                brokers:
                  type: integer
                  minimum: 0
                  maximum: 9007199254740991
                  description: How many brokers the set has now.
                readyBrokers:
                  type: integer
                  minimum: 0
                  maximum: 9007199254740991
                  description: How many of them are running and caught up.
                selector:
                  type: string
                  description: Selects the brokers' pods.
                sizing:
                  type: object
                  properties:
                    disk:
                      type: string
                      description: Each broker's volume.
                    pageCache:
                      type: string
                      description: The part of memory meant for recent records.
                    memory:
                      type: string
                      description: Each broker's memory request.
                    cpu:
                      type: string
                      description: Each broker's CPU request.
                    sums:
                      type: array
                      items:
                        type: string
                      description: The working.
                    assumed:
                      type: array
                      items:
                        type: string
                      description: Inputs that the spec does not state, with the values taken.
                    notes:
                      type: array
                      items:
                        type: string
                      description: Stated values that are too small, or have no effect.
                  description: What each broker gets, and why.
                observed:
                  type: object
                  properties:
                    inSync:
                      type: string
                      description: Replicas in sync, out of those assigned.
                    writeRate:
                      type: string
                      description: Bytes written a second, averaged over the last minutes.
                    size:
                      type: string
                      description: The size of one replica of the topic.
                    archiveSize:
                      type: string
                      description: What the topic has in its archive.
                    diskUsedPercent:
                      type: integer
                      minimum: 0
                      maximum: 100
                      description: How full the fullest volume is.
                    worstLag:
                      type: integer
                      minimum: 0
                      maximum: 9007199254740991
                      description: Records that the group furthest behind has yet to commit.
                    worstLagGroup:
                      type: string
                      description: That group.
                  description: What the brokers report. Figures are rewritten only when they move far.
                moves:
                  type: object
                  properties:
                    partitions:
                      type: integer
                      minimum: 0
                      maximum: 9007199254740991
                      description: Partitions whose replicas are not yet where they belong.
                    copiedPercent:
                      type: integer
                      minimum: 0
                      maximum: 100
                      description: The progress of the moves now under way.
                  required:
                    - partitions
                    - copiedPercent
                  description: Present while replicas move.
                retained:
                  type: array
                  items:
                    type: object
                    properties:
                      topic:
                        type: string
                        description: Its name.
                      since:
                        type: string
                        description: When it was found deleted.
                        format: date-time
                      size:
                        type: string
                        description: The size of one replica of it, if that is known.
                      expires:
                        type: string
                        description: "When its records are removed. Absent: only when someone asks."
                        format: date-time
                    required:
                      - topic
                      - since
                  description: "On a host: the deleted topics whose records its volumes still hold."
                pendingDeletion:
                  type: object
                  properties:
                    after:
                      type: string
                      description: When the change takes effect.
                      format: date-time
                    change:
                      type: string
                      description: What it deletes.
                  required:
                    - after
                    - change
                  description: Present while a change that deletes records is held back.
                pendingGrowth:
                  type: object
                  properties:
                    after:
                      type: string
                      description: When the volumes grow.
                      format: date-time
                    size:
                      type: string
                      description: To what size.
                  required:
                    - after
                    - size
                  description: Present while a large growth of the volumes is held back.
              description: Written by the operator.
              default:
                observedGeneration: 0
          description: A replicated log of records, and the brokers that serve it.
{{- end }}
