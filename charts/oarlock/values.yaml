# Put before both image repositories, such as registry.example.com/team. `make push REGISTRY=...` fills one.
imageRegistry: ""

# The operator's image.
image:
  repository: oarlock/operator
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent

# The image of jobs that name none. A job keeps the one that it started with.
trainerImage:
  repository: oarlock/trainer
  # The chart's appVersion if empty.
  tag: ""

jobDefaults:
  # Laid under every job's own podTemplate. A job keeps the defaults that it started with.
  podTemplate: {}

# What admits a job's pods together: none, kueue, volcano or coscheduling. See docs/scheduling.md.
gangScheduler: none

# See docs/metrics.md and docs/alerts.md.
monitoring:
  # Put prometheus.io/ annotations on the operator's pod, unless it has a PodMonitor.
  scrapeAnnotations: true
  podMonitor:
    # Make a PodMonitor. It needs prometheus-operator.
    enabled: false
    # What your Prometheus selects monitors by, such as {release: kube-prometheus-stack}.
    labels: {}
    # Between scrapes.
    interval: 15s
  rules:
    # Make a PrometheusRule with the alerts. It needs prometheus-operator.
    enabled: false
    # What your Prometheus selects rules by.
    labels: {}
    # Added to every alert, for routing.
    alertLabels: {}
    # Names of alerts to leave out.
    disabled: []
    # Where your team can read this project's docs/ folder. Each alert's runbook_url starts with it.
    docsUrl: ""
  dashboards:
    # Make a ConfigMap with the dashboards, for Grafana's sidecar.
    enabled: false
    # What the sidecar selects ConfigMaps by.
    labels: {grafana_dashboard: "1"}
    # Of the ConfigMap, such as {grafana_folder: Training}.
    annotations: {}
    # Where the sidecar looks. The release's namespace if empty.
    namespace: ""

# One of debug, info, warning and error.
logLevel: info

# Of the operator's container.
resources:
  requests: {cpu: 100m, memory: 192Mi}
  limits: {memory: 512Mi}

# Where the operator's pod may run.
nodeSelector: {}
tolerations: []
affinity: {}
