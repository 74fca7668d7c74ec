# Teach a chat model with LoRA. Each row is like
#   {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ahoy"}]}
# and only the assistant's tokens are learned. final/ gets the merged model, and final/adapter/ the adapter.
apiVersion: oarlock.dev/v1alpha1
kind: TrainingJob
metadata: {name: finetune-chat-lora}
spec:
  nodes: 1
  gpusPerNode: 1
  mounts: [{claimName: data, path: /data, readOnly: true}]
  checkpoint: {volume: {size: 2Gi}, keepBest: 1} # also keep the checkpoint with the lowest evaluation loss
  trainer:
    model: {nameOrPath: HuggingFaceTB/SmolLM2-135M-Instruct}
    lora: {rank: 16, alpha: 32}
    data: {train: /data/train.jsonl, eval: /data/eval.jsonl, sequenceLength: 1024}
    epochs: 3
    globalBatchSize: 16
    optimizer: {learningRate: 5.0e-4}
    schedule: {name: Cosine}
    evaluation: {everySteps: 50}
