# Your own script with no volume: it saves to a bucket with torch.distributed.checkpoint, and resumes from there.
apiVersion: oarlock.dev/v1alpha1
kind: TrainingJob
metadata: {name: bucket-script}
spec:
  nodes: 2
  gpusPerNode: 0 # the script uses GPUs if you give it some
  command: [torchrun, /app/train.py]
  mounts: [{configMapName: bucket-script, path: /app}]
  checkpoint:
    storage: {url: s3://sandbox/runs/script, secretName: bucket-keys} # the Secret's keys become variables
  env: [{name: AWS_ALLOW_HTTP, value: "true"}] # only for a server without TLS, such as the local cluster's
---
apiVersion: v1
kind: ConfigMap
metadata: {name: bucket-script}
data:
  train.py: |
    import os
    import uuid

    import fsspec
    import obstore.fsspec
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    from oarlock_agent import client

    STEPS, KEEP = 300, 2
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

    # With s3fs, gcsfs or adlfs in your image, leave these three lines out. The copy is needed: torch reuses
    # the memory that it has written, and obstore would send it only later.
    obstore.fsspec.register(["s3", "gs", "az"])
    write = obstore.fsspec.BufferedFile.write
    obstore.fsspec.BufferedFile.write = lambda file, data: write(file, bytes(data))

    folder = f"{client.checkpoint_url()}/saves"
    bucket, root = fsspec.url_to_fs(folder, skip_instance_cache=True)


    def whole_saves():
        """Oldest first. torch writes .metadata last, so a save that was cut short has none."""
        bucket.invalidate_cache()
        return sorted(path.split("/")[-2] for path in bucket.find(root) if path.endswith("/.metadata"))


    def from_rank_0(make):
        box = [make() if dist.get_rank() == 0 else None]
        dist.broadcast_object_list(box)
        return box[0]


    def state():
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer)))


    def save(step):
        # A name of its own, so that an attempt that was replaced, but still runs, overwrites nothing.
        name = from_rank_0(lambda: f"{step:06d}-{uuid.uuid4().hex[:8]}")
        dcp.save(state(), checkpoint_id=f"{folder}/{name}")
        if dist.get_rank() == 0:
            client.checkpoint_saved(step)
            oldest_kept = whole_saves()[-KEEP:][0]
            for path in sorted(bucket.find(root)):
                if path.split("/")[-2] < oldest_kept:
                    bucket.rm_file(path)


    done = 0
    if saves := from_rank_0(whole_saves):
        saved = state()
        dcp.load(saved, checkpoint_id=f"{folder}/{saves[-1]}")
        set_state_dict(model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"])
        done = int(saves[-1][:6])
    replica = torch.nn.parallel.DistributedDataParallel(model)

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
        if stopping or step % 50 == 0:
            save(step)
        if stopping:
            break

    dist.barrier()
    dist.destroy_process_group()
