"""What is particular to a bucket: its log, its parts, and a server that falters or refuses."""

import itertools
import random
import subprocess
import tracemalloc

import pytest

from oarlock.formats import files
from oarlock.formats.bucket import log, parts
from oarlock.formats.bucket.caches import Bundle, Caches
from oarlock.formats.bucket.store import BucketStore
from oarlock.formats.errors import CheckpointUnusable, InvalidConfig
from oarlock.formats.manifest import Damaged
from oarlock.formats.objects import path as object_path
from oarlock.formats.objects.errors import Unavailable
from oarlock.formats.objects.path import BucketPath
from oarlock.formats.store import Superseded
from sandbox import buckets
from tests.stores.contents import commit, publish, put, stored, visible


@pytest.fixture
def store(bucket):
    return BucketStore(bucket / "run")


def is_claim(method, path, _):
    return method == "PUT" and "/log/" in path


@pytest.mark.parametrize("seed", range(3))
def test_throttling_errors_resets_and_lost_replies_change_nothing(store, falter, seed):
    falter(buckets.flaky(seed, share=0.3))
    store.prove()
    writer = store.take()
    entries = [commit(writer, step) for step in (1, 2)]
    writer.discard(entries[0].folder, entries[0].manifest)
    publish(writer, 2)
    writer.sweep()
    falter(None)

    assert (writer.number, visible(store), len(stored(store.root))) == (1, (["step 2"], "model 2"), 5)


@pytest.mark.parametrize("fault", ["lose-reply", "conflict"])
def test_a_claim_whose_first_try_is_in_doubt_is_won_once(store, falter, fault):
    tries = itertools.count()
    falter(lambda *request: fault if is_claim(*request) and next(tries) % 2 == 0 else None)
    commit(writer := store.take(), 1)
    assert (writer.number, log.newest(store.root).number, visible(store)) == (1, 3, (["step 1"], None))


@pytest.mark.parametrize("landed", [False, True])
def test_a_commit_that_was_given_up_is_never_swept_if_it_landed(store, falter, landed):
    writer, claims = BucketStore(store.root.waiting(0)).take(), itertools.count()
    falter(lambda *request: ("lose-reply" if landed else "reset") if is_claim(*request) and next(claims) else None)
    with pytest.raises(Unavailable):
        commit(writer, 1)
    falter(None)

    writer.sweep()

    assert (visible(store)[0], len(stored(store.root))) == (["step 1"] * landed, 2 * landed)


def test_an_attempt_that_is_paused_while_it_takes_over_works_from_the_newest_state(store, monkeypatch):
    """The number that it was about to claim has been used, and its record deleted."""
    old, claim = store.take(), log.claim
    first = commit(old, 1)

    def late_claim(root, state):
        monkeypatch.setattr(log, "claim", claim)
        commit(old, 2)
        old.discard(first.folder, first.manifest)
        return claim(root, state)

    monkeypatch.setattr(log, "claim", late_claim)
    (new := store.take()).sweep()
    commit(new, 3)

    assert visible(store)[0] == ["step 3", "step 2"]
    with pytest.raises(Superseded):
        old.begin(3)


def test_the_log_and_failed_saves_do_not_pile_up(store):
    writer = store.take()
    for step in range(1, 12):
        writer.write(writer.begin(step), "shard.pt", lambda sink: sink.write(b"a save that fails"))
    assert (len(stored(store.root)), len((store.root / ".oarlock/log").walk())) == (1, 2)


def test_parts_that_a_replaced_writer_sends_late_go_at_the_next_sweep(store):
    old = store.take()
    draft = old.begin(1)
    (new := store.take()).sweep()
    old.write(draft, "shard.pt", lambda sink: sink.write(b"late"))
    commit(new, 1), new.sweep()
    assert len(stored(store.root)) == 2


def test_an_edit_of_the_same_size_keeps_a_checkpoint_and_a_rewrite_of_the_same_bytes_does_not(store):
    writer = store.take()
    edited, copied = commit(writer, 1), commit(writer, 2)
    put(edited.folder / "shard.pt.00000", b"step X"), put(copied.folder / "shard.pt.00000", b"step 2")
    assert [writer.discard(one.folder, one.manifest) for one in (edited, copied)] == ["shard.pt", None]


def test_a_checkpoint_that_its_owner_puts_back_after_it_was_pruned_stays(store):
    writer = store.take()
    pruned = commit(writer, 1)
    writer.discard(pruned.folder, pruned.manifest)
    commit(writer, 2)
    put(pruned.folder / "manifest.json")
    store.take().sweep()
    assert (pruned.folder / "manifest.json").read_bytes() == b"theirs"


@pytest.mark.parametrize(
    ("harm", "told"),
    [
        (lambda folder: folder.delete(*folder.walk()), "holds step-000001-w1-.*, but no .oarlock/log"),
        (lambda folder: put(folder / max(folder.walk())), "is damaged, so what .* holds is not known"),
    ],
)
def test_a_lost_or_damaged_log_is_never_a_fresh_start(store, harm, told):
    commit(store.take(), 1)
    harm(store.root / ".oarlock/log")
    for read in (store.history, store.take):
        with pytest.raises(CheckpointUnusable, match=told):
            read()


def test_any_file_comes_back_from_its_parts_and_any_flipped_byte_is_caught(bucket, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 64)
    chance = random.Random(0)
    for size in (0, 1, 63, 64, 65, 128, *(chance.randrange(2000) for _ in range(6))):
        data, cuts = chance.randbytes(size), sorted([0, size, *(chance.randint(0, size) for _ in range(4))])
        pieces = [data[start:end] for start, end in itertools.pairwise(cuts)]
        record = parts.write(bucket / f"{size}/file", lambda sink, pieces=pieces: list(map(sink.write, pieces)))
        stored_as = parts.of_file(bucket / str(size), "file", record)

        assert b"".join(parts.in_order(stored_as)) == data
        assert {name: stat.size for name, stat in (bucket / str(size)).walk().items()} == parts.object_sizes(
            "file", record
        )
        if size:
            victim = bucket / f"{size}/file.{chance.randrange(len(stored_as)):05d}"
            victim.write_bytes(bytes([(content := victim.read_bytes())[0] ^ 1]) + content[1:])
            with pytest.raises(Damaged, match="checksum"):
                list(parts.in_order(stored_as))


def test_an_upload_takes_the_same_memory_at_any_size(bucket, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 2**18)
    piece, peaks = bytes(2**20), []
    for pieces in (5, 50):
        tracemalloc.start()
        parts.write(bucket / "file", lambda sink, pieces=pieces: [sink.write(piece) for _ in range(pieces)])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert max(peaks) < 2 * (parts.AT_ONCE + 1) * 2**18 + 2**20


def test_a_file_too_large_for_one_request_goes_in_several(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(object_path, "_MOST_IN_ONE_REQUEST", 1)
    monkeypatch.setattr(object_path, "_MULTIPART_BYTES", 5 * 2**20)
    files.write_pieces(tmp_path / "file", [data := random.Random(0).randbytes(11 * 2**20)])
    (bucket / "file").upload(tmp_path / "file")
    assert ((bucket / "file").read_bytes(len(data)), (bucket / "file").stat().etag[-3:]) == (data, '-3"')


def test_a_store_and_a_place_to_publish_are_never_one(store, bucket):
    writer, published = store.take(), BucketStore(bucket / "published")
    published.take(only_copies=True)
    with pytest.raises(InvalidConfig, match=r"is the checkpoint\.storage\.url of another job"):
        store.take(only_copies=True)
    with pytest.raises(InvalidConfig, match=r"is the checkpoint\.publish\.url of another job"):
        published.take()
    assert writer.is_current()


def test_a_replaced_attempt_does_not_replace_its_successors_cache(store, tmp_path):
    old, new = store.take(), store.take()
    ours, late = (Caches(store.root / "cache", tmp_path / pod) for pod in "ab")
    for caches in (ours, late):
        put(caches.local / "tokens-1/tokens")
    put(store.root / "cache/mine/bundle.json"), put(store.root / "cache/mine/20240101/part.00001")
    bundle = ours.keep("tokens-1", False, new.check_current)

    with pytest.raises(Superseded):
        late.keep("tokens-1", False, old.check_current)

    assert Bundle.read(store.root / "cache/tokens-1").folder == bundle.folder
    assert [name.rpartition("/")[2] for name in ours.unused({"tokens-1": bundle})] == ["tokens.00000"]


def test_a_long_listing_goes_on_from_the_page_that_failed(bucket, falter):
    for number in range(1001):
        put(bucket / f"data/{number}")
    requests = itertools.count()
    falter(lambda *_: "throttle" if next(requests) % 2 else None)
    assert len((bucket / "data").waiting(0).walk()) == 1001


@pytest.mark.parametrize("code", ["Throttling", "ThrottlingException", "IDPCommunicationError", "RequestTimeTooSkewed"])
def test_a_reply_that_looks_like_a_refusal_but_passes_is_retried(bucket, falter, monkeypatch, code):
    monkeypatch.setitem(buckets.REPLIES, "passing", (400, code))
    replies = iter(["passing"] * 2)
    falter(lambda *_: next(replies, None))
    assert put(bucket / "a").read_bytes() == b"theirs"


@pytest.mark.parametrize("key", ["data//a.jsonl", "data/../a.jsonl"])
def test_an_object_with_a_name_that_is_no_path_is_named(bucket, falter, monkeypatch, key):
    fields = f"<Key>{key}</Key><Size>1</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
    monkeypatch.setitem(buckets.REPLIES, "odd", (200, f"</Code><Contents>{fields}</Contents><Code>"))
    falter(lambda *_: "odd")
    with pytest.raises(InvalidConfig, match=f"whose name has //.*: {key}"):
        (bucket / "data").waiting(0).children()


def on(method, what):
    return lambda asked, *_: what if asked == method else None


REFUSALS = {
    "a wrong secret": (
        {"AWS_SECRET_ACCESS_KEY": "not-the-secret"},
        None,
        "credentials are wrong .*SignatureDoesNotMatch",
    ),
    "a wrong key": ({"AWS_ACCESS_KEY_ID": "not-the-key"}, None, "credentials are wrong .*InvalidAccessKeyId"),
    "an endpoint without a scheme": ({"AWS_ENDPOINT_URL": "127.0.0.1:9"}, None, "AWS_ENDPOINT_URL must start with"),
    "a denied write": ({}, on("PUT", "deny"), "may not write there .*AccessDenied"),
    "a denied delete": ({}, on("POST", "deny"), "may not delete there"),
    "a denied list": ({}, on("GET", "deny"), "may not list there"),
    "an ignored condition": ({}, on("PUT", "overwrite"), "lets create-if-absent overwrite"),
    "an unknown condition": ({}, on("PUT", "unimplemented"), "does not implement"),
}


@pytest.mark.parametrize(("variables", "fault", "told"), REFUSALS.values(), ids=REFUSALS)
def test_a_store_that_will_not_do_is_refused_by_name(store, credentials, falter, variables, fault, told):
    credentials(**variables), falter(fault)
    with pytest.raises(InvalidConfig, match=told) as refusal:
        store.prove()
    assert refusal.value.reason == "InvalidConfig"
    assert not any(secret in str(refusal.value) for secret in (buckets.KEY, buckets.SECRET, "not-the"))


@pytest.mark.parametrize(
    ("url", "told"),
    [
        ("s3://no-such-bucket/run", "the bucket does not exist"),
        ("az://container/run", "Set AZURE_STORAGE_ACCOUNT_NAME"),
        ("s3://key:hunter22@bucket/run", r"^s3://\*\*\*@bucket/run: write a URL as"),
        ("s3://bucket/../other", "no . or .. in it"),
    ],
)
def test_a_url_that_leads_nowhere_is_refused(bucket, url, told):
    with pytest.raises(InvalidConfig, match=told):
        BucketStore(BucketPath.parse(url)).prove()


def test_without_credentials_the_advice_is_to_give_some(store, credentials, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    credentials(AWS_METADATA_ENDPOINT="http://127.0.0.1:9")
    with pytest.raises(InvalidConfig, match=r"there are no credentials. Give them in a Secret"):
        BucketStore(store.root.waiting(0)).prove()


def test_a_metadata_server_that_goes_away_later_is_an_outage(store, credentials, monkeypatch):
    store.prove()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    credentials(AWS_METADATA_ENDPOINT="http://127.0.0.1:9")
    with pytest.raises(Unavailable):
        put(store.root.waiting(0) / "a")


def test_a_secret_that_was_saved_with_a_newline_works(store, credentials):
    credentials(AWS_ACCESS_KEY_ID=f"{buckets.KEY}\n", AWS_SECRET_ACCESS_KEY=f"{buckets.SECRET}\r\n")
    assert store.take().number == 1


def test_a_server_with_a_private_authority_is_trusted_once_that_is_named(tmp_path, credentials):
    def openssl(*words):
        subprocess.run(["openssl", "req", "-x509", "-nodes", "-newkey=rsa:2048", *words], cwd=tmp_path, check=True)

    openssl("-subj=/CN=authority", "-keyout=ca.key", "-out=ca.crt")
    names = ("-addext=subjectAltName=IP:127.0.0.1", "-addext=basicConstraints=CA:FALSE")
    openssl("-subj=/CN=server", "-keyout=private.key", "-out=public.crt", "-CA=ca.crt", "-CAkey=ca.key", *names)
    (tmp_path / "buckets/private").mkdir(parents=True)
    store = BucketStore(BucketPath.parse("s3://private"))
    with buckets.minio(tmp_path / "buckets", tmp_path / "log", f"--certs-dir={tmp_path}") as port:
        credentials(**buckets.credentials(f"https://127.0.0.1:{port}"))
        with pytest.raises(InvalidConfig, match="certificate is not trusted"):
            store.prove()
        credentials(SSL_CERT_FILE=str(tmp_path / "ca.crt"))
        store.prove()
