# Teach a base model to chat and to call tools. It has no chat template, so the job gives one, which final/ keeps.
# Rows are as OpenAI's API writes them: messages, with tool_calls and tool results, and the tools beside them.
# See what would be learned with: oarlock check examples/finetune-tools.yaml --data --mount data=FOLDER
apiVersion: oarlock.dev/v1alpha1
kind: TrainingJob
metadata: {name: finetune-tools}
spec:
  nodes: 1
  gpusPerNode: 1
  mounts: [{claimName: data, path: /data, readOnly: true}]
  checkpoint: {volume: {size: 10Gi}}
  trainer:
    model:
      nameOrPath: HuggingFaceTB/SmolLM2-135M
      chatTemplate: |-
        {%- if tools %}<|im_start|>tools
        {{ tools | map(attribute='function') | list | tojson }}<|im_end|>
        {% endif %}
        {%- for message in messages %}<|im_start|>{{ message.role }}
        {{ message.content }}
        {%- for call in message.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}<|im_end|>
        {% endfor %}
        {%- if add_generation_prompt %}<|im_start|>assistant
        {% endif %}
    data: {train: /data/*.jsonl, eval: /data/eval.jsonl, sequenceLength: 2048}
    epochs: 3
    globalBatchSize: 16
    optimizer: {learningRate: 5.0e-4}
