"""No secret reaches the pod's log, the volume or a report."""

import pytest

from oarlock_agent import redaction

SCRIPT = """
import os, sys, time
from oarlock_agent import client
sys.stdout.write(os.environ["PLAIN_NAME"][:4])
time.sleep(0.1)
print(os.environ["PLAIN_NAME"][4:], open(os.environ["OARLOCK_SECRET_PATHS"] + "/token").read())
client.heartbeat(os.environ["HF_TOKEN"])
client.event("Asked", "asking " + os.environ["HF_ENDPOINT"])
raise OSError(f"cannot reach {os.environ['HF_ENDPOINT']} with {os.environ['HF_TOKEN']}")
"""


@pytest.mark.parametrize("launcher", ["python", "torchrun"])
def test_a_failure_shows_everything_but_the_secrets(launcher, start, tmp_path):
    (tmp_path / "token").write_text("hush-in-a-file\n")
    variables = {"HF_ENDPOINT": "http://me:hush-word@mirror", "HF_TOKEN": "hf_hushtoken", "PLAIN_NAME": "hush-value"}
    agent = start(OARLOCK_SECRET_VARIABLES="PLAIN_NAME,HF_ENDPOINT", OARLOCK_SECRET_PATHS=tmp_path, **variables)
    report = agent.run(SCRIPT, command=["torchrun", "train.py"] if launcher == "torchrun" else None).ended()

    assert "cannot reach http://me:***@mirror with ***" in report.failure.message
    assert report.events[0].message == "asking http://me:***@mirror"
    [kept] = agent.volume.glob("attempts/1/*.log")
    assert "*** ***" in kept.read_text() and "hush" not in report.to_json() + agent.log + kept.read_text()


@pytest.mark.parametrize(
    ("variables", "text", "expected"),
    [
        ({}, "GET https://me:pw@host/a?to=a@b", "GET https://me:***@host/a?to=a@b"),
        ({}, "http://host:8080/a@b and git@host:a", "http://host:8080/a@b and git@host:a"),
        ({"PROXY": "http://me:p%40ss%2Fword@host"}, "auth=('me', 'p@ss/word')", "auth=('me', '***')"),
        (
            {"PROXY": "http://me:pass/w#ord@host"},
            "Invalid URL http://me:pass/w#ord@host",
            "Invalid URL http://me:***@host",
        ),
        ({}, '{"url":"http://host:80","to":"a@b"} docker://image:1.2@sha256:ab', None),
        (
            {"OARLOCK_SECRET_VARIABLES": "A", "A": "https://me@host/x?token=hush-hush"},
            "host/x?token=hush-hush",
            "host/x?token=***",
        ),
        ({"OARLOCK_SECRET_VARIABLES": "A", "A": "machine host login me password hush-hush"}, "me:hush-hush", "me:***"),
        (
            {},
            "jdbc:pg://host/db?user=me&password=pw&X-Amz-Signature=ab",
            "jdbc:pg://host/db?user=me&password=***&X-Amz-Signature=***",
        ),
        ({"DB": "pg://me:pass@w#ord@host"}, "pg://me:pass@w#ord@host", "pg://me:***@host"),
        ({"REMOTE": "https://ghp_abcdef@host"}, "https://ghp_abcdef@host", "https://***@host"),
        ({"AWS_ACCESS_KEY_ID": "AKIAEXAMPLE", "AWS_REGION": "eu-west-1"}, "AKIAEXAMPLE/eu-west-1", "***/eu-west-1"),
        ({"AZURE_STORAGE_ACCOUNT_KEY": "/starts/like/a/path=="}, "key /starts/like/a/path==", "key ***"),
        ({"GOOGLE_SERVICE_ACCOUNT_KEY": f'{{"private_key": "BEGIN\\n{"k" * 64}\\nEND"}}'}, "k" * 64, "***"),
        ({"AWS_SECRET_ACCESS_KEY": 'ab/c+d"e'}, 'ab%2Fc%2Bd%22e ab/c+d\\"e', "*** ***"),
        (
            {"TLS_KEY": "/certs/tls.key", "MAX_TOKEN": "1000000", "USE_TOKEN": "true"},
            "/certs/tls.key 1000000 true",
            None,
        ),
    ],
)
def test_a_secret_is_masked_however_it_is_spelt(variables, text, expected, monkeypatch):
    monkeypatch.setattr("os.environ", variables)
    monkeypatch.setattr(redaction, "_secrets", redaction._secrets.__wrapped__)
    assert redaction.of_text(text) == (expected or text)
