"""A rank's output on its way to the log that it shares with others."""

import os
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock_agent import output
from oarlock_agent.attempt_log import Mixer

LABEL = b"[rank3]: "


def gathered(chunks, patience_seconds=3600):
    """Packets keep their bounds, so each chunk is one read."""
    reader, writer = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with reader:
        with writer:
            for chunk in chunks:
                writer.send(chunk)
        return list(output.whole_lines(reader.fileno(), patience_seconds))


def mixed(*writes):
    log = bytearray()
    mixer = Mixer(log.extend)
    for write in writes:
        mixer.add(*write)
    return bytes(log)


def passed_on(chunks, label=LABEL):
    return mixed(*(("rank", text, label) for text in gathered(chunks)))


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        pytest.param([b"a", b" b", b"\nc\nd"], [b"a b\nc\n", b"d"], id="print, unbuffered"),
        pytest.param([b"\r1%", b"\r2%"], [b"\r", b"1%\r", b"2%"], id="progress bar"),
        pytest.param([b"a" * 40_000] * 3, [b"a" * 80_000, b"a" * 40_000], id="a long line"),
    ],
)
def test_writes_are_gathered_into_lines(chunks, expected):
    assert gathered(chunks) == expected


def test_more_of_an_unfinished_line_does_not_make_it_wait_longer():
    assert gathered([b"waiting", b".", b"."], patience_seconds=0) == [b"waiting", b".", b"."]


@pytest.mark.timeout(60)
def test_an_unfinished_line_is_not_held_back_for_good():
    reader, writer = os.pipe()
    with open(reader, "rb"), open(writer, "wb", buffering=0) as stream:
        stream.write(b"loading")
        assert next(output.whole_lines(reader, 0.01)) == b"loading"


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        pytest.param([b"\r1%", b"\r2%", b"\n"], b"\r[rank3]: 1%\r[rank3]: 2%\n", id="progress bar"),
        pytest.param([b"a\r", b"\n\n"], b"[rank3]: a\r\n\n", id="CRLF and an empty line"),
        pytest.param([b"[ra", b"nk3]: Traceback\n"], b"[rank3]: Traceback\n", id="labelled by PyTorch"),
        pytest.param([b"[ranking] a\n"], b"[rank3]: [ranking] a\n", id="like a label"),
        pytest.param([b'{"loss": 1}\n'], b'{"loss": 1}\n', id="JSON"),
        pytest.param([b"\xff\x0c\x85 last"], b"[rank3]: \xff\x0c\x85 last", id="no text, and no end"),
        pytest.param([b"a" * 40_000] * 3, LABEL + b"a" * 120_000, id="a long line"),
    ],
)
def test_each_line_is_labelled_once(chunks, expected):
    assert passed_on(chunks) == expected


def test_a_line_that_another_cuts_into_goes_on_with_its_label():
    log = mixed(("three", b"loading", LABEL), ("zero", b"step 5\n"), ("three", b" done\n", LABEL))
    assert log == b"[rank3]: loading\nstep 5\n[rank3]:  done\n"


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text('ab{"\r\n', min_size=1, max_size=12).map(str.encode), min_size=1, max_size=20))
def test_nothing_is_lost_however_the_output_is_cut(chunks):
    whole = b"".join(chunks)
    assert passed_on(chunks, b"") == whole
    assert passed_on(chunks) == passed_on([whole])
    assert passed_on(chunks).replace(LABEL, b"") == whole
