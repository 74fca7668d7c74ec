# The built-in trainer. Build from the repository's root, on any base with Python 3.11 or newer and its venv module.
#
# The default serves NVIDIA GPUs. PyPI's torch brings CUDA's libraries and NCCL, and the node brings the driver.
# The base is the full one for its C++ compiler and Python headers, which Triton and torch.compile use at run time.
# DeepSpeed calls nvcc only to build its fused ops: for those, take a base with the toolkit of torch's CUDA version.
ARG BASE_IMAGE=docker.io/library/python:3.11-bookworm

FROM ${BASE_IMAGE} AS code
COPY operator/oarlock/__init__.py /opt/oarlock/oarlock/
COPY operator/oarlock/api /opt/oarlock/oarlock/api
COPY operator/oarlock/formats /opt/oarlock/oarlock/formats
# For its client, which the trainer imports. The agent that runs in a pod comes from the operator.
COPY operator/oarlock_agent /opt/oarlock/oarlock_agent
COPY trainer_image/oarlock_trainer /opt/oarlock/oarlock_trainer
# Copying between stages may round file times, which would void bytecode that is checked by time.
RUN python3 -m compileall -q --invalidation-mode checked-hash /opt/oarlock && chmod -R a+rX /opt/oarlock

FROM ${BASE_IMAGE}
COPY requirements/trainer.txt /opt/requirements.txt
# No --no-deps here: torch's CUDA build adds its own libraries to the lock's packages.
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --disable-pip-version-check -r /opt/requirements.txt \
    && echo /opt/oarlock > "$(echo /opt/venv/lib/python3*/site-packages)/oarlock.pth" \
    && echo 'oarlock:x:65532:65532::/home/oarlock:/bin/sh' >> /etc/passwd \
    && echo 'oarlock:x:65532:' >> /etc/group \
    && install -d -o 65532 -g 65532 /home/oarlock
# Some device plugins mount the driver at /usr/local/nvidia and leave it to the image to look there.
ENV PATH=/opt/venv/bin:/usr/local/nvidia/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    HOME=/home/oarlock \
    PYTHONUNBUFFERED=1
WORKDIR /home/oarlock
USER 65532:65532
CMD ["torchrun", "-m", "oarlock_trainer"]
# Last, so that a change of code replaces one small layer.
COPY --from=code /opt/oarlock /opt/oarlock
