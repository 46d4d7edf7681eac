import json
import shlex
from dataclasses import replace

import pytest

from tests.reports.samples import FAILING, saying
from validator.core.deployment import Change, Deployment
from validator.core.errors import UsageError
from validator.core.redact import masking, redact
from validator.core.secrets import hidden_variables
from validator.core.text import shorten
from validator.core.url import header_secrets

SECRET = "s3cr3t'va\"l\\ué  with-spaces"
KEY = "-----BEGIN KEY-----\nMIIEvQIBADANBgkq\nhkiG9w0BAQEFAASC\n-----END KEY-----"


def masked(text, env, flags=()):
    return redact(saying(text), env, flags).checks[0].summary


@pytest.mark.parametrize(
    "name",
    ["HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "apiKey", "DB_PASS", "MYSQL_PWD", "AUTH_HEADER"],
)
def test_a_secret_is_masked_in_every_string_of_the_report(name):
    assert "hunter2hunter2" not in repr(redact(saying("a hunter2hunter2 b"), {name: "hunter2hunter2"}))


@pytest.mark.parametrize("form", [str, shlex.quote, repr, json.dumps, shorten])
def test_quoted_forms_are_masked(form):
    assert masked(form(SECRET), {"TOKEN": SECRET}).strip("'\"") == "***"


@pytest.mark.parametrize("most", [12, 16, 25])
def test_a_value_that_was_cut_short_is_masked(most):
    assert masked(f"[{shorten('key: ' + SECRET, most)}]", {"TOKEN": SECRET}) == "[key: ***...]"


def test_each_line_of_a_value_is_masked():
    assert masked("bad line hkiG9w0BAQEFAASC here", {"TLS_KEY": KEY}) == "bad line *** here"


@pytest.mark.parametrize(
    ("env", "flags"),
    [
        ({}, ["--api_token=hunter2"]),
        ({}, ["--password", "hunter2"]),
        ({}, ["--grpc_channel_arguments=a=1,auth_token=hunter2"]),
        ({"STORE": "https://host/m?sig=hunter2&v=1"}, []),
        ({"STORE": "postgres://me:hunter2@db/x"}, []),
        ({"AUTHORIZATION": "Bearer hunter2"}, []),
    ],
)
def test_secrets_in_flags_and_inside_values_are_found(env, flags):
    assert masked("got hunter2.", env, flags) == "got ***."


def test_a_password_in_any_url_is_masked_and_a_digest_is_not():
    assert masked("s3://me:p@ss@host/m", {}) == "s3://me:***@host/m"
    for text in (
        "docker://serving:2.19.1@sha256:abcd",
        "http://localhost:8501/v1/a@b",
        "http://localhost:8501 ...",
    ):
        assert masked(text, {}) == text


@pytest.mark.parametrize(
    "env",
    [
        {"USE_AUTH": "1", "HAS_TOKEN": "true", "PASSWORD": ""},
        {"TOKENIZERS_PARALLELISM": "docker", "KEYBOARD": "model", "AUTHOR": "bart"},
        {"PWD": "/srv/bart", "TOKEN_FILE": "/srv/bart", "GOOGLE_APPLICATION_CREDENTIALS": "/srv/bart"},
        {"PIN_SECRET": "19", "DB_PASSWORD": "serv"},
    ],
)
def test_trivial_values_and_look_alike_names_leave_the_report_alone(env):
    assert redact(FAILING, env, ["--use_alts_credentials=true"]) == FAILING


def test_a_short_secret_is_masked_beside_its_name():
    assert masked("--env PIN_SECRET=19 image:2.19", {"PIN_SECRET": "19"}) == "--env PIN_SECRET=*** image:2.19"
    finding = replace(FAILING.checks[0], change=Change(set_env={"PIN_SECRET": "19"}))
    report = redact(replace(FAILING, checks=(finding,)), {"PIN_SECRET": "19"})
    assert report.checks[0].change.set_env == {"PIN_SECRET": "***"}


def test_the_fields_that_programs_read_are_kept():
    report = redact(FAILING, {"A_TOKEN": "model", "B_TOKEN": "cuda", "C_TOKEN": "fail"})
    assert [(f.id, f.status) for f in report.checks] == [(f.id, f.status) for f in FAILING.checks]
    assert list(report.platforms) == ["cpu", "cuda"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("STORE", "postgres://me@corp:hunter2@db/x"),
        ("STORE", "mysql://u:hunter2/x@db/x"),
        ("HTTPS_PROXY", "u:hunter2@proxy:3128"),
        ("DBPASS", "hunter2"),
        ("SSHPASS", "hunter2"),
        ("PASSWORD1", "hunter2"),
    ],
)
def test_less_usual_names_and_urls(name, value):
    assert "hunter2" not in repr(redact(saying(f"got {value} here"), {name: value}))
    assert "hunter2" not in masked(f"in a pasted log: {name}={value}", {})


def test_a_value_under_any_name_is_masked_where_the_server_is_quoted():
    report = replace(FAILING, log_tail=("connecting with hunter2, level 12, flags --xla_dump_to=x1",))
    env = {"INNOCENT": "hunter2", "LEVEL": "12", "XLA_FLAGS": "--xla_dump_to=x1"}
    assert redact(report, env).log_tail == ("connecting with ***, level 12, flags --xla_dump_to=x1",)


def test_only_variables_that_the_server_is_known_to_read_are_shown():
    shown = {"XLA_FLAGS": "--a", "CUDA_VISIBLE_DEVICES": "0", "MODEL_NAME": "m", "MY_PORT": "9000"}
    hidden = {"STAGE": "prod", "TF_VAR_db": "x", "TF_CONFIG": "s3://me:hunter2@host", "MY_TOKEN": "abc123"}
    assert hidden_variables(shown | hidden, ["--port=9000", "--tag=abc123"]) == hidden


@pytest.mark.parametrize("name", ["TF_SLACK_WEBHOOK", "TF_CONFIG", "LD_SDK", "NVIDIA_LICENSE", "GRPC_BEARER"])
def test_a_prefix_alone_does_not_make_a_variable_known(name):
    known = {"TF_CPP_MIN_LOG_LEVEL": "1", "LD_PRELOAD": "a.so", "NVIDIA_VISIBLE_DEVICES": "all"}
    assert hidden_variables({name: "hunter2", **known}, []) == {name: "hunter2"}


def test_a_setting_about_a_secret_does_not_mask_common_words():
    text = "the server has ranker on 8501"
    assert masked(text, {"AUTH_MODE": "server", "AUTH_PORT": "8501", "SECRET_NAME": "ranker"}) == text


@pytest.mark.parametrize(
    "script", ['curl -H "Authorization: Bearer {}" host', "curl -fsS -u admin:{} -o m.tgz host"]
)
def test_credentials_in_a_start_script(script):
    assert masked(script.format("hunter2"), {}) == script.format("***")
    for text in (script.format("${TOKEN}"), "docker run --user 1000:1000 image"):
        assert masked(text, {}) == text


@pytest.mark.parametrize("value", ["48213", "/srv/private", "word", "true", "731", "x", "it's", "a b\n"])
def test_a_declared_secret_is_masked_whatever_it_looks_like(value):
    report = replace(FAILING, log_tail=(f"got {value.strip()}.",))
    assert redact(report, {}, declared=[("login", value)]).log_tail == ("got ***.",)


def test_a_short_declared_secret_leaves_longer_numbers_and_our_own_text_alone():
    report = replace(FAILING, log_tail=("2.19.1 at 10:01:1, port 8501",))
    assert redact(report, {}, declared=[("S3_USE_HTTPS", "1")]).log_tail == report.log_tail
    assert redact(saying("1 of 2"), {}, declared=[("S3_USE_HTTPS", "1")]).checks[0].summary == "1 of 2"


@pytest.mark.parametrize("content", ["user=me\npin=4821\n", '{"user": "me", "pin": "4821"}', "me\n4821\n"])
def test_each_value_in_a_secret_file_is_masked(content):
    report = replace(FAILING, log_tail=("me has 4821",))
    assert redact(report, {}, declared=[("login", content)]).log_tail == ("*** has ***",)


def test_a_variable_inside_a_header_is_a_secret_by_itself(monkeypatch):
    monkeypatch.setenv("SESSION", "20481")
    declared = list(header_secrets({"Cookie": "sid=${SESSION}; lang=en"}))
    assert (
        redact(saying("no session 20481 in en"), {}, declared=declared).checks[0].summary
        == "no session *** in en"
    )


def test_progress_lines_and_errors_are_masked():
    lines = []
    with (
        pytest.raises(UsageError) as raised,
        masking(Deployment(secrets=(("pin", "4821"),)), lines.append) as progress,
    ):
        progress("Reading /srv/4821")
        raise UsageError("No /srv/4821", "Make /srv/4821.", evidence=["4821"])
    assert lines == ["Reading /srv/***"]
    assert "4821" not in f"{raised.value} {raised.value.message} {raised.value.fix}"
