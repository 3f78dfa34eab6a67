apiVersion: logtopic.dev/v1
kind: LogTopic
metadata: { name: orders }
spec: { partitions: 6 }
---
apiVersion: logtopic.dev/v1
kind: LogTopic
metadata: { name: orders-dead }
spec: { retention: { time: 30d } }
---
apiVersion: logtopic.dev/v1
kind: LogTopic
metadata: { name: invoices }
spec: {}
---
apiVersion: logtopic.dev/v1
kind: LogTopic
metadata: { name: prices }
spec: { cleanup: compact }
---
apiVersion: logtopic.dev/v1
kind: LogTopic
metadata: { name: chat }
spec: { retention: { time: 1d } }
