# Fine-tune T5 on a CSV file with the columns prompt and completion.
apiVersion: oarlock.dev/v1alpha1
kind: TrainingJob
metadata: {name: finetune-seq2seq}
spec:
  nodes: 1
  gpusPerNode: 1
  mounts: [{claimName: data, path: /data, readOnly: true}]
  checkpoint: {volume: {size: 4Gi}}
  trainer:
    task: Seq2Seq
    model: {nameOrPath: google-t5/t5-small}
    data:
      train: /data/train.csv
      eval: /data/eval.csv
      sequenceLength: 512 # of a prompt
      targetLength: 128 # of a completion
    epochs: 3
    globalBatchSize: 32
    microBatchSize: 16
    optimizer: {learningRate: 5.0e-4}
    evaluation: {everySteps: 100}
