# The image of the operator, and of every broker set that does not pin brokers.image.
image:
  repository: logtopic
  # Default: the chart's appVersion.
  tag: ''
  pullPolicy: IfNotPresent

# For the operator's pod. Brokers take theirs from brokers.podTemplate of the LogTopic.
imagePullSecrets: []

crds:
  # Install and upgrade the CRDs with the chart. Uninstalling always keeps them, and so every topic.
  install: true

# The namespaces whose LogTopics this operator manages. Empty: all of them.
watchNamespaces: []

# How many broker sets may be rolling to a new default image at one time.
maxConcurrentUpgrades: 3

# One works, and the others stand by on other nodes, to take over within 20 seconds.
replicaCount: 2

logLevel: info

# See docs/how-to/monitor.md.
monitoring:
  # Put prometheus.io/scrape and prometheus.io/port on the operator and on every broker. A change rolls the brokers.
  scrapeAnnotations: false
  # These two need the Prometheus Operator. Give the labels by which your Prometheus selects them.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
    # Names of alerts to leave out, such as those that you replace with your own.
    without: []
    # Where your copy of docs/how-to/runbook.md is published. Each alert then links to its entry.
    runbookUrl: ''
  # A ConfigMap for Grafana's sidecar to find.
  dashboard:
    enabled: false
    # Default: the release's.
    namespace: ''
    labels: { grafana_dashboard: '1' }

resources:
  requests:
    cpu: 50m
    memory: 256Mi
  limits:
    memory: 1Gi

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ''
