# The smallest job: a tiny Llama, from scratch, on two CPU nodes. Its text is in the image.
apiVersion: oarlock.dev/v1alpha1
kind: TrainingJob
metadata: {name: tiny}
spec:
  nodes: 2
  gpusPerNode: 0
  checkpoint: {volume: {size: 1Gi}, everySteps: 20}
  trainer:
    model: # with no tokenizer named, a byte-level one, and the vocabulary follows it
      config: {model_type: llama, hidden_size: 128, intermediate_size: 384, num_hidden_layers: 2, num_attention_heads: 4}
    data: {train: /usr/share/common-licenses/*, sequenceLength: 128}
    steps: 200
    globalBatchSize: 16
    microBatchSize: 4
    precision: fp32
    optimizer: {learningRate: 0.003}
    logging: {everySteps: 1}
