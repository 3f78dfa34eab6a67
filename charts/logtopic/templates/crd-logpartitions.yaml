{{- if .Values.crds.install }}
# Generated from the schemas in crds/ by `npm run generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: logpartitions.logtopic.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: logtopic.dev
  scope: Namespaced
  names:
    kind: LogPartition
    plural: logpartitions
    singular: logpartition
    shortNames:
      - lp
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Topic
          type: string
          jsonPath: .spec.topic
        - name: Partition
          type: integer
          jsonPath: .spec.partition
        - name: Leader
          type: integer
          jsonPath: .status.leader
        - name: In-Sync
          type: string
          jsonPath: .status.inSyncBrokers
        - name: Epoch
          type: integer
          jsonPath: .status.epoch
        - name: Replicas
          type: string
          jsonPath: .spec.replicas
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                topic:
                  type: string
                  maxLength: 253
                  description: The topic's name.
                topicId:
                  type: string
                  maxLength: 64
                  description: Changes when a topic is made again, empty, under the same name.
                partition:
                  type: integer
                  minimum: 0
                  maximum: 9999
                  description: The partition's number.
                partitions:
                  type: integer
                  minimum: 1
                  maximum: 10000
                  description: How many partitions the topic has.
                replicas:
                  maxItems: 1000
                  type: array
                  items:
                    type: object
                    properties:
                      broker:
                        type: integer
                        minimum: 0
                        maximum: 999
                        description: The broker's number.
                      state:
                        type: string
                        enum:
                          - joining
                          - leaving
                          - delete
                        description: "Set during a move: the replica is being created, is being replaced, or is to be removed."
                    required:
                      - broker
                  description: Its brokers. The first that is staying should lead.
                settings:
                  type: object
                  properties:
                    minInSync:
                      type: integer
                      minimum: 1
                      maximum: 9007199254740991
                      description: Writes are refused with fewer replicas in sync.
                    durability:
                      type: string
                      enum:
                        - fsync
                        - replicated
                      description: What an acknowledgement waits for.
                    failoverTimeoutMs:
                      type: integer
                      minimum: 1
                      maximum: 9007199254740991
                      description: How long a broker may be silent before another takes over.
                    cleanup:
                      type: string
                      enum:
                        - delete
                        - compact
                        - compact-and-delete
                      description: How old records go.
                    retentionMs:
                      type: integer
                      minimum: 0
                      maximum: 9007199254740991
                      description: "How long records are kept. Absent: forever."
                    retentionBytes:
                      type: integer
                      minimum: 0
                      maximum: 9007199254740991
                      description: "The most that this partition keeps. Absent: no limit."
                    minCompactionLagMs:
                      type: integer
                      minimum: 0
                      maximum: 9007199254740991
                      description: A record is not compacted away before it is this old.
                    maxCompactionLagMs:
                      type: integer
                      minimum: 0
                      maximum: 9007199254740991
                      description: Compaction starts once a record has waited this long for it.
                    tombstoneRetentionMs:
                      type: integer
                      minimum: 0
                      maximum: 9007199254740991
                      description: How long a tombstone stays.
                    segmentBytes:
                      type: integer
                      minimum: 1
                      maximum: 9007199254740991
                      description: A segment is closed at this size.
                    segmentMs:
                      type: integer
                      minimum: 1
                      maximum: 9007199254740991
                      description: A segment is closed at this age.
                    timestamps:
                      type: string
                      enum:
                        - create
                        - append
                      description: Whose time a record carries.
                    maxBatchBytes:
                      type: integer
                      minimum: 1
                      maximum: 9007199254740991
                      description: The largest batch.
                    cacheBytes:
                      type: integer
                      minimum: 0
                      maximum: 9007199254740991
                      description: How much of the log's end the page cache is sized to hold.
                    plannedBytes:
                      type: integer
                      minimum: 0
                      maximum: 9007199254740991
                      description: The disk planned for one replica. Topics furthest above it are refused first.
                    sharedBytes:
                      type: integer
                      minimum: 0
                      maximum: 9007199254740991
                      description: "Of a created topic: the most that all of those may hold on one broker."
                    moveBytesPerSecond:
                      type: integer
                      minimum: 1
                      maximum: 9007199254740991
                      description: "How fast a joining replica may copy. Absent: no limit."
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
                        keepLocalMs:
                          type: integer
                          minimum: 1
                          maximum: 9007199254740991
                          description: "How long the volumes keep records. Absent: all of the retention."
                        everyMs:
                          type: integer
                          minimum: 1
                          maximum: 9007199254740991
                          description: How often new records are uploaded.
                        takeOverFrom:
                          type: string
                          maxLength: 64
                          description: The owner that the ArchiveReady condition names, if cloned volumes are to write its archive.
                      required:
                        - url
                        - everyMs
                      description: Where the partition's history is kept.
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
                        - topic
                      description: The archive that fills a new topic.
                  required:
                    - minInSync
                    - durability
                    - failoverTimeoutMs
                    - cleanup
                    - minCompactionLagMs
                    - maxCompactionLagMs
                    - tombstoneRetentionMs
                    - segmentBytes
                    - segmentMs
                    - timestamps
                    - maxBatchBytes
                    - cacheBytes
                  description: The topic's settings with every default resolved.
                stated:
                  type: object
                  additionalProperties:
                    type: string
                  description: The settings that the topic states.
                logTopic:
                  type: string
                  maxLength: 253
                  description: The name of the topic's LogTopic, where that is not topic.
                creation:
                  type: string
                  maxLength: 64
                  description: "Set if a program created the topic: the id of its request."
                declared:
                  type: string
                  description: "On the first partition: the LogTopic's spec as JSON, for archives and backups to keep."
              required:
                - topic
                - topicId
                - partition
                - partitions
                - replicas
                - settings
              x-kubernetes-validations:
                - rule: self.topic == oldSelf.topic && self.partition == oldSelf.partition
                  message: topic and partition cannot change
              description: Written by the operator. Edit the LogTopic instead.
            status:
              type: object
              properties:
                revision:
                  type: integer
                  minimum: 0
                  maximum: 9007199254740991
                  description: Raised by every write.
                epoch:
                  type: integer
                  minimum: 0
                  maximum: 9007199254740991
                  description: Raised by every change of leader.
                leader:
                  type: integer
                  minimum: 0
                  maximum: 999
                  description: The broker that takes writes.
                inSync:
                  type: array
                  items:
                    type: object
                    properties:
                      broker:
                        type: integer
                        minimum: 0
                        maximum: 999
                        description: The broker's number.
                      incarnation:
                        type: string
                        description: Changes whenever the replica may lack something that it once confirmed.
                      since:
                        type: integer
                        minimum: 0
                        maximum: 9007199254740991
                        description: The revision at which it joined.
                    required:
                      - broker
                      - incarnation
                      - since
                  description: "The ISR: the replicas that have every committed record."
                minInSync:
                  type: integer
                  minimum: 0
                  maximum: 9007199254740991
                  description: "The minimum in force: a raised one applies once the ISR has reached it."
                inSyncBrokers:
                  type: string
                  description: The brokers of inSync, as text.
                possibleLoss:
                  type: object
                  properties:
                    epoch:
                      type: integer
                      minimum: 0
                      maximum: 9007199254740991
                      description: The election's epoch.
                    offset:
                      type: integer
                      minimum: 0
                      maximum: 9007199254740991
                      description: Acknowledged records from here on may be lost.
                    cause:
                      type: string
                      enum:
                        - recover
                        - restart
                      description: A forced recovery, or a restart of every replica.
                  required:
                    - epoch
                    - offset
                    - cause
                  description: The last election that could not rule out the loss of acknowledged records.
                archive:
                  type: object
                  properties:
                    url:
                      type: string
                      description: The archive that this is about.
                    floor:
                      type: integer
                      minimum: 0
                      maximum: 9007199254740991
                      description: All below this offset is given up, and may be deleted.
                    tiered:
                      type: boolean
                      description: Whether the archive may hold records that the volumes do not.
                    generation:
                      type: string
                      description: The generation of a compacted log.
                  required:
                    - url
                    - floor
                  description: What the leader may delete from the archive.
                restore:
                  type: object
                  properties:
                    topicId:
                      type: string
                      description: The source's id.
                    partitions:
                      type: integer
                      minimum: 0
                      maximum: 9007199254740991
                      description: How many partitions are restored. None, if the topic had records.
                    floor:
                      type: integer
                      minimum: 0
                      maximum: 9007199254740991
                      description: Where the restored records start.
                    generation:
                      type: string
                      description: The generation of a compacted log.
                    done:
                      type: boolean
                      description: Whether this partition is whole.
                  required:
                    - partitions
                    - done
                  description: How far restoreFrom has come.
              required:
                - revision
                - epoch
                - leader
                - inSync
                - minInSync
                - inSyncBrokers
              description: Written by the brokers, by compare-and-swap.
          required:
            - spec
          description: "One partition of a LogTopic: its brokers, its leader, and which replicas are in sync."
{{- end }}
