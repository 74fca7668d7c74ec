import os
from pathlib import Path

import pytest

from sandbox import buckets
from sandbox.kubernetes import tools
from sandbox.kubernetes.system import run, spawn, wait_until


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    """Microsoft's emulator, with a container named tests."""
    if not (program := os.environ.get("OARLOCK_AZURITE")):
        pytest.skip("set OARLOCK_AZURITE to the program azurite-blob, which npm's package azurite has")
    log, port = tmp_path_factory.mktemp("azurite") / "log", buckets.free_port()
    options = ("--blobHost=127.0.0.1", f"--blobPort={port}", "--inMemoryPersistence", "--disableTelemetry")
    process = spawn([Path(program), *options, "--skipApiVersionCheck", "--silent"], log, cwd=log.parent)
    try:
        wait_until(lambda: "successfully listens" in log.read_text(), "Azurite")
        tools.install_from_conda_forge(tools.RCLONE)
        remote = f":azureblob,use_emulator=true,endpoint='http://127.0.0.1:{port}/devstoreaccount1':tests"
        run(tools.RCLONE / "bin/rclone", "--config=/dev/null", "mkdir", remote)
        yield {"AZURE_STORAGE_USE_EMULATOR": "true", "AZURITE_BLOB_STORAGE_URL": f"http://127.0.0.1:{port}"}
    finally:
        process.kill()
