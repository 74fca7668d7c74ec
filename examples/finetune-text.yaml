# Go on training distilgpt2 on plain text, on two CPU nodes. The text is in the image: put your own in its place.
apiVersion: oarlock.dev/v1alpha1
kind: TrainingJob
metadata: {name: finetune-text}
spec:
  nodes: 2
  gpusPerNode: 0
  checkpoint: {volume: {size: 6Gi}} # also holds the download, which is made once
  trainer:
    model: {nameOrPath: distilbert/distilgpt2} # or a folder on a volume in spec.mounts
    data: # packed into samples of 128 tokens
      train: /usr/share/common-licenses/GPL-*
      eval: /usr/share/common-licenses/Apache-2.0
      sequenceLength: 128
    epochs: 1
    globalBatchSize: 8
    optimizer: {learningRate: 1.0e-4}
    evaluation: {everySteps: 5}
    logging: {everySteps: 1, trackers: [tensorboard]}
