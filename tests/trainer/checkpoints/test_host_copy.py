import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from oarlock_trainer.checkpoints import host_copy
from oarlock_trainer.checkpoints.reading import load_tensors
from oarlock_trainer.runtime import cores


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def copied(content, buffers=None):
    copy, finish = (buffers or host_copy.HostBuffers()).copy(content)
    finish()
    return copy


def test_what_may_change_before_the_copy_ends_is_copied_at_once(device):
    statistics, weights = torch.ones(3, device=device), torch.ones(3, device=device)
    live = {"statistics": statistics, "weights": weights, "rate": [0.1]}
    copy, finish = host_copy.HostBuffers().copy(live, changing=[statistics])
    statistics.zero_()
    live["rate"][0] = 0
    finish()
    assert (copy["statistics"].tolist(), copy["weights"].tolist(), copy["rate"]) == ([1] * 3, [1] * 3, [0.1])


def test_a_copy_holds_still_while_training_goes_on(device, tmp_path):
    flat = torch.arange(12.0, device=device)
    live = {
        "views": [flat[2:8].view(2, 3).T, flat[8:]],
        "odd": (torch.ones(3, dtype=torch.bfloat16, device=device), torch.tensor(7), torch.empty(0, 4)),
        "groups": [{"lr": 0.1}],
    }
    expected = {keys: tensor.cpu().clone() for keys, tensor in host_copy.tensors_in(live)}
    copy = copied(live)
    for _, tensor in host_copy.tensors_in(live):
        tensor.zero_()
    live["groups"][0]["lr"] = 0
    torch.save(copy, tmp_path / "copy.pt")
    loaded = load_tensors(tmp_path / "copy.pt")
    torch.testing.assert_close(dict(host_copy.tensors_in(loaded)), expected, rtol=0, atol=0)
    assert loaded["groups"] == [{"lr": 0.1}]


def test_memory_is_reused_and_views_are_copied_once(device):
    flat = torch.zeros(1024, device=device)
    buffers = host_copy.HostBuffers()
    assert buffers.missing_bytes([flat, flat[:512]]) == 4096
    first = copied([flat, flat[:512]], buffers)[0].data_ptr()
    assert buffers.missing_bytes([flat]) == 0
    assert (copied([flat], buffers)[0].data_ptr(), buffers.size_bytes) == (first, 4096)
    assert torch.equal(copied([torch.ones(2048, device=device)], buffers)[0], torch.ones(2048))


def test_a_large_tensor_is_copied_to_its_last_element(device):
    large = torch.arange(9_000_001, dtype=torch.int32, device=device)
    copy = copied([torch.ones(3), large])[1]
    assert copy.data_ptr() != large.data_ptr()
    assert torch.equal(copy, large.cpu())


def must_not_run():
    pytest.fail("loading ran what the file named")


class Opaque:
    def __reduce__(self):
        return must_not_run, (), {"field": 1}


def test_loading_needs_none_of_the_classes_that_a_file_names(tmp_path):
    torch.save({"object": Opaque(), "weights": torch.ones(2)}, tmp_path / "a.pt")
    assert load_tensors(tmp_path / "a.pt")["weights"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("ranks", "shortage"),
    [
        pytest.param([("a", 150, 150), ("b", 150, 150)], 0, id="each pod has room"),
        pytest.param([("a", 150, 200), ("a", 150, 200)], 100, id="a pod's ranks share its memory"),
        pytest.param([("a", 150, 900), ("b", 150, 100)], 50, id="the tightest pod decides"),
        pytest.param([("a", 0, math.inf)], 0, id="the buffers exist"),
    ],
)
def test_shortage(ranks, shortage):
    assert host_copy.shortage(ranks) == shortage


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "1000", "memory.current": "700", "memory.stat": "anon 1\nactive_file 50\ninactive_file 150"},
        {
            "memory/memory.limit_in_bytes": "1000",
            "memory/memory.usage_in_bytes": "700",
            "memory/memory.stat": "total_active_file 50\ntotal_inactive_file 150",
        },
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_the_containers_limit_counts_and_its_file_cache_does_not(tmp_path, files):
    assert cores.available_memory_bytes(tmp_path) > 2**20
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert cores.available_memory_bytes(tmp_path) == 500


@pytest.mark.gpu
def test_a_refusal_to_pin_harms_neither_the_copy_nor_the_next_kernel():
    memory, source = memoryview(bytearray(2**20)), torch.ones(2**20, dtype=torch.uint8, device="cuda")
    target, first = torch.frombuffer(memory, dtype=torch.uint8), host_copy.Pinned(memory, source.device)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(host_copy.Pinned, memory, source.device).result().release()  # CUDA pins nothing twice.
        thread.submit(host_copy.Transfer([(target, source)]).run).result()

    assert target.is_pinned() and target.sum() == (source * 1).sum().item() == 2**20
    first.release()
