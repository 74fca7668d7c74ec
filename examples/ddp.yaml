# Your own script: plain PyTorch DDP, with the few lines that let it save on notice and resume.
apiVersion: oarlock.dev/v1alpha1
kind: TrainingJob
metadata: {name: ddp}
spec:
  nodes: 2
  gpusPerNode: 0 # the script uses GPUs if you give it some
  command: [torchrun, /app/train.py] # no flags: Oarlock tells torchrun the rest
  mounts: [{configMapName: ddp-script, path: /app}]
  checkpoint: {volume: {size: 1Gi}}
  recovery: {preload: [torch, torch._dynamo]} # imported once, so that a restart skips them
---
apiVersion: v1
kind: ConfigMap
metadata: {name: ddp-script}
data:
  train.py: |
    import os

    import torch
    import torch.distributed as dist

    from oarlock_agent import client  # every pod has it, whatever its image

    STEPS = 300
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

    saved, done = client.checkpoint_dir() / "state.pt", 0
    if saved.exists():
        state = torch.load(saved, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
    replica = torch.nn.parallel.DistributedDataParallel(model)


    def save(step):
        # Write, then rename: a kill in between leaves the last checkpoint whole.
        draft = saved.with_suffix(f".attempt-{client.attempt()}")
        with open(draft, "wb") as file:
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(saved)
        client.checkpoint_saved(step)


    for step in range(done + 1, STEPS + 1):
        # The batch follows from the step, so a resumed run sees what an unbroken one would.
        generator = torch.Generator().manual_seed(step * dist.get_world_size() + dist.get_rank())
        inputs = torch.randn(32, 8, generator=generator).to(device)
        loss = torch.nn.functional.mse_loss(replica(inputs), inputs.sin().sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        client.report(step, loss=loss.item(), total_steps=STEPS)
        stopping = client.should_stop()  # all ranks ask at the same step, and get the same answer
        if dist.get_rank() == 0 and (stopping or step % 50 == 0):
            save(step)
        if stopping:
            break

    dist.barrier()
    dist.destroy_process_group()
