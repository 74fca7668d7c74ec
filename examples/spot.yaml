# Trains on however many spot machines there are, from two to eight. The global batch stays the same.
apiVersion: oarlock.dev/v1alpha1
kind: TrainingJob
metadata: {name: spot}
spec:
  nodes: 8
  minNodes: 2
  gpusPerNode: 1
  recovery:
    gracePeriodSeconds: 15 # within the notice that your cloud passes on to pods
  checkpoint:
    volume: {size: 50Gi}
    everySeconds: 300 # bounds what a machine that vanishes without notice costs, and how long a new one idles
  podTemplate:
    spec:
      # GKE's names. On EKS the label is eks.amazonaws.com/capacityType: SPOT.
      nodeSelector: {cloud.google.com/gke-spot: "true"}
      tolerations: [{key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}]
  trainer:
    model: {nameOrPath: distilbert/distilgpt2}
    data: {train: /usr/share/common-licenses/*, sequenceLength: 512} # mount your own
    steps: 1000
    globalBatchSize: 64
    microBatchSize: 4
    precision: bf16
