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
