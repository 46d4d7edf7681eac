"""The expected values are those of Docker's own reader."""

import pytest

from validator.core.errors import UsageError
from validator.deployments.env_files import read_env_file


@pytest.fixture
def parse(tmp_path):
    def parse_text(text, encoding="utf-8"):
        (tmp_path / "env").write_bytes(text.encode(encoding))
        return {name: value for name, value, _ in read_env_file(tmp_path / "env")}

    return parse_text


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('A="b c"', '"b c"'),
        ("A=b # c", "b # c"),
        ("  A= b \r\n", " b "),
        ("\ufeffA=$B", "$B"),
        ("# A=a\n\nA=b=é\nNOT_SET\n", "b=é"),
        ("A=a\nA=", ""),
        ("A", "from outside"),
    ],
)
def test_a_line_is_taken_as_it_is(parse, monkeypatch, text, value):
    monkeypatch.setenv("A", "from outside")
    assert parse(text) == {"A": value}


@pytest.mark.parametrize("line", ["export A=hunter", "A =hunter", "=hunter"])
def test_a_bad_line_is_named_and_not_quoted(parse, line):
    with pytest.raises(UsageError, match="line 2") as raised:
        parse(f"OK=1\n{line}\n")
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_refused_as_docker_refuses_it(parse, encoding):
    with pytest.raises(UsageError, match="line 1") as raised:
        parse("A=é\n", encoding)
    assert "UTF-8" in raised.value.fix
