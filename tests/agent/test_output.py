"""A rank's output on its way to the log that it shares with others."""

import os
import socket
import tempfile
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock_agent import output


def passed_on(chunks, rank):
    """Packets keep their bounds, so each chunk is one read."""
    reader, writer = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with reader, tempfile.TemporaryFile() as log:
        with writer:
            for chunk in chunks:
                writer.send(chunk)
        output.pump_lines(reader.fileno(), log.fileno(), [], rank)
        log.seek(0)
        return log.read()


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        pytest.param([b"a", b" b", b"\nc\n"], b"[rank3]: a b\n[rank3]: c\n", id="print, unbuffered"),
        pytest.param([b"\r1%", b"\r2%", b"\n"], b"\r[rank3]: 1%\r[rank3]: 2%\n", id="progress bar"),
        pytest.param([b"a\r", b"\n\n"], b"[rank3]: a\r\n\n", id="CRLF and an empty line"),
        pytest.param([b"[ra", b"nk3]: Traceback\n"], b"[rank3]: Traceback\n", id="labelled by PyTorch"),
        pytest.param([b'{"loss": 1}\n'], b'{"loss": 1}\n', id="JSON"),
        pytest.param([b"\xff\x0c\x85 last"], b"[rank3]: \xff\x0c\x85 last", id="no text, and no end"),
        pytest.param([b"a" * 40_000] * 3, b"[rank3]: " + b"a" * 120_000, id="a long line"),
    ],
)
def test_each_line_is_labelled_once(chunks, expected):
    assert passed_on(chunks, 3) == expected


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text('ab{"\r\n', min_size=1, max_size=12).map(str.encode), min_size=1, max_size=20))
def test_nothing_is_lost_however_the_output_is_cut(chunks):
    whole = b"".join(chunks)
    assert passed_on(chunks, 0) == whole
    assert passed_on(chunks, 3) == passed_on([whole], 3)
    assert passed_on(chunks, 3).replace(b"[rank3]: ", b"") == whole


def test_an_unfinished_line_is_not_held_back_for_good():
    (source, writer), (log, destination) = os.pipe(), os.pipe()
    copier = threading.Thread(target=output.pump_lines, args=(source, destination, [], 3), daemon=True)
    copier.start()
    os.write(writer, b"loading...")
    assert os.read(log, 100) == b"[rank3]: loading..."
    os.write(writer, b" done\n")
    assert os.read(log, 100) == b" done\n"
    os.close(writer)
    copier.join()
    for descriptor in (source, log, destination):
        os.close(descriptor)
