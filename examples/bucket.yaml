# No volume at all: checkpoints, logs and the model go to a bucket. docs/storage.md explains the Secret.
# The local cluster has this bucket and this Secret already.
apiVersion: oarlock.dev/v1alpha1
kind: TrainingJob
metadata: {name: bucket}
spec:
  nodes: 2
  gpusPerNode: 0
  checkpoint:
    storage: {url: s3://sandbox/runs/tiny, secretName: bucket-keys} # with workload identity, leave secretName out
    everySteps: 20
  trainer:
    model: # or one from a bucket, as in nameOrPath: s3://sandbox/models/base
      config: {model_type: llama, hidden_size: 128, intermediate_size: 384, num_hidden_layers: 2, num_attention_heads: 4}
    data: {train: /usr/share/common-licenses/*, sequenceLength: 128} # or as in s3://sandbox/data/*.jsonl
    steps: 200
    globalBatchSize: 16
    microBatchSize: 4
    precision: fp32
    optimizer: {learningRate: 0.003}
    logging: {everySteps: 1}
