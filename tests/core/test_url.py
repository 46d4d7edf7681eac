import pytest

from validator import UsageError, validate
from validator.cli.parser import parse
from validator.core.url import headers_to_send, model_url
from validator.settings.config import with_config

SECRET = "s3cret-t0ken"
URL = "grpc://127.0.0.1:1/m"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("http://h:8501/v1/models/m", (False, False, "h", 8501, "", "m", None, None)),
        ("https://h/team/v1/models/a%2Fb:predict", (False, True, "h", 443, "/team", "a/b", None, None)),
        ("http://[::1]/v1/models/m/versions/3/metadata", (False, False, "::1", 80, "", "m", 3, None)),
        ("GRPC://h/m/", (True, False, "h", 8500, "", "m", None, None)),
        ("grpcs://h:1/m/labels/stable", (True, True, "h", 1, "", "m", None, "stable")),
    ],
)
def test_urls(text, expected):
    url = model_url(text)
    parts = (url.is_grpc, url.is_secure, url.host, url.port, url.prefix, url.model, url.version, url.label)
    assert parts == expected


@pytest.mark.parametrize(
    "words",
    [
        ["--url", "h:8501"],
        ["--url", "http://h:8501"],
        ["--url", "http://h:port/v1/models/m"],
        ["--url", "grpc://h:8500/v1/models/m"],
        ["--url", f"https://me:{SECRET}@h/v1/models/m"],
        ["--url", f"https://h/v1/models/m?k={SECRET}"],
        ["--header", f"Bearer {SECRET}"],
        ["--header", "Authorization:", SECRET],
        ["--header", "Authorization:Bearer", SECRET],
    ],
)
def test_a_mistake_is_refused_and_not_quoted(words):
    with pytest.raises(UsageError) as raised:
        parse(words)
    assert SECRET not in f"{raised.value.message} {raised.value.fix}"


def test_a_header_takes_its_token_from_the_environment(monkeypatch):
    monkeypatch.setenv("TOKEN", f"{SECRET}\n")
    assert headers_to_send({"A": " Bearer ${TOKEN}", "B": "$1"}) == {"A": f"Bearer {SECRET}", "B": "$1"}
    for value, message in (("${UNSET_HERE}", "UNSET_HERE, which is not set"), ("${TOKEN} x", "one line")):
        with pytest.raises(UsageError, match=message):
            headers_to_send({"A": value})


@pytest.mark.parametrize(
    "options",
    [
        {"url": URL, "image": "x"},
        {"url": URL, "flags": ["--enable_batching"]},
        {"url": URL, "env": {"A": "1"}},
        {"url": URL, "runtime": "docker"},
        {"url": URL, "write_warmup": "."},
        {"image": "x", "headers": {"A": "b"}},
    ],
)
def test_options_that_would_be_ignored_are_refused(options):
    with pytest.raises(UsageError, match="--url"):
        validate(**options)


@pytest.mark.parametrize(
    ("stored", "words", "kept"),
    [
        (f'url = "{URL}"', ["--url", URL], {"url", "header"}),
        (f'url = "{URL}"', ["--url", f"{URL}2"], {"url"}),
        (f'url = "{URL}"', ["--image", "x"], {"image"}),
        ('image = "x"\nflags = ["--a"]', ["--url", URL], {"url", "header"}),
        ('image = "x"\nflags = ["--a"]', [], {"image", "flags"}),
    ],
)
def test_stored_settings_apply_only_to_their_own_kind_of_run(tmp_path, stored, words, kept):
    (tmp_path / "settings.toml").write_text(f'{stored}\nheader = "A: b"')
    merged = with_config(parse(["--config", str(tmp_path / "settings.toml"), *words])[1])
    assert merged.keys() & {"url", "header", "image", "flags"} == kept
