# A tiny Llama in two pipeline stages, one on each CPU node. docs/parallelism.md says how to choose a layout.
apiVersion: oarlock.dev/v1alpha1
kind: TrainingJob
metadata: {name: pipeline}
spec:
  nodes: 2 # 4 would make two replicas. With processesPerNode: 2, add tensor: 2 to split each stage as well.
  gpusPerNode: 0
  checkpoint: {volume: {size: 1Gi}, everySteps: 10}
  trainer:
    parallel: {pipeline: 2}
    model:
      config: {model_type: llama, hidden_size: 64, intermediate_size: 192, num_hidden_layers: 4, num_attention_heads: 4}
    data: {train: /usr/share/common-licenses/*, sequenceLength: 64}
    steps: 60
    globalBatchSize: 16
    microBatchSize: 2 # eight micro-batches a step keep both stages busy
    optimizer: {learningRate: 0.003}
    logging: {everySteps: 1}
