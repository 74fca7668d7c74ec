# Your own script on the Hugging Face Trainer. One callback adds progress, hang detection and a save on notice.
apiVersion: oarlock.dev/v1alpha1
kind: TrainingJob
metadata: {name: hf-trainer}
spec:
  nodes: 2
  gpusPerNode: 0 # the script uses GPUs if you give it some
  command: [torchrun, /app/train.py]
  mounts: [{configMapName: hf-trainer-script, path: /app}]
  checkpoint: {volume: {size: 1Gi}}
  recovery: {preload: [transformers.trainer]} # imported once, so that a restart skips it
---
apiVersion: v1
kind: ConfigMap
metadata: {name: hf-trainer-script}
data:
  train.py: |
    from pathlib import Path

    import torch
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

    from oarlock_agent import client
    from oarlock_agent.huggingface import OarlockCallback, last_checkpoint

    set_seed(0)
    config = LlamaConfig(vocab_size=256, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4)
    text = list(Path("/usr/share/common-licenses/GPL-3").read_bytes())
    rows = [text[start : start + 32] for start in range(0, len(text) - 32, 32)]

    trainer = Trainer(
        model=LlamaForCausalLM(config),
        train_dataset=[{"input_ids": row, "labels": row} for row in rows],
        args=TrainingArguments(
            output_dir=str(client.checkpoint_dir()),
            max_steps=200,
            per_device_train_batch_size=2,
            learning_rate=0.003,
            logging_steps=10,
            save_steps=50,
            save_total_limit=2,
            use_cpu=not torch.cuda.is_available(),
            disable_tqdm=True,
            report_to="none",
        ),
        callbacks=[OarlockCallback()],
    )
    trainer.train(resume_from_checkpoint=last_checkpoint())
    trainer.save_model(client.checkpoint_dir() / "final")
