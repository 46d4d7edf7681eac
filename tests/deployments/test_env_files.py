"""The expected values are those of `docker compose config` and of Docker's own reader."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from validator.core.declared import Place
from validator.core.errors import UsageError
from validator.deployments.env_files import read_compose_env_file, read_docker_env_file
from validator.deployments.interpolation import interpolate

HOST = {"SET": "yes", "EMPTY": ""}
PLACE = Place(Path("f"), 3)
reusing_the_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)


@pytest.fixture
def parse(tmp_path):
    def parse_as(kind, text):
        path = tmp_path / "env"
        path.write_bytes(text.encode())
        if kind == "docker":
            return {name: one.value for name, one in read_docker_env_file(path, HOST.get).items()}
        return {name: one.value for name, one in read_compose_env_file(path, HOST.get, {}).items()}

    return parse_as


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$SET ${SET}x $$SET $ $1 a$", "yes yesx $SET $ $1 a$"),
        ("${EMPTY:-a} ${EMPTY-a} ${NO-a} ${SET:-a}", "a  a yes"),
        ("${EMPTY:+a} ${EMPTY+a} ${NO+a} ${SET:+a}", " a  a"),
        ("${NO:-${NO:-${SET}}} ${SET:-$NO} ${EMPTY?why}", "yes yes "),
        ("${NO:-{x}}y} ${NO:-a}} ${NO:-$${D}} ${NO:-{}z", "{x}y} a} ${D} {z"),
    ],
)
def test_interpolation(text, expected):
    assert interpolate(text, PLACE, HOST.get) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("${NO}", "line 3: the variable NO is not set"),
        ("hunter$two", r"the variable after a \$ is not set"),
        ("${EMPTY:?hunter}", "EMPTY is empty"),
        *((text, "does not start a variable") for text in ("${hunter", "${}", "${SET/a/b}", "${NO:-" * 99)),
    ],
)
def test_bad_interpolation_is_refused_and_not_quoted(text, message):
    with pytest.raises(UsageError, match=message) as raised:
        interpolate(text, PLACE, HOST.get)
    assert "hunter" not in str(raised.value) and "two" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "docker", "compose"),
    [
        ('A="b c"', '"b c"', "b c"),
        ("A=b # c", "b # c", "b"),
        ("A=b#c", "b#c", "b#c"),
        ("  A= b \r\n", " b ", "b"),
        ("\ufeffA=$SET", "$SET", "yes"),
        (r"A='$SET\n\''", r"'$SET\n\''", r"$SET\n'"),
        (r'A="\$SET\t\"\d"', r'"\$SET\t\"\d"', '$SET\t"\\d'),
        ("# A=a\n\nA=b=c\nNO\n", "b=c", "b=c"),
        ("A=a\nA=", "", ""),
    ],
)
def test_docker_and_compose_read_the_same_line_differently(parse, text, docker, compose):
    assert (parse("docker", text), parse("compose", text)) == ({"A": docker}, {"A": compose})


def test_what_only_compose_reads(parse):
    text = 'export A = 1\nB: "two\nlines" # c\nSET=no\nC=${A}$SET\nEMPTY\n'
    assert parse("compose", text) == {"A": "1", "B": "two\nlines", "SET": "no", "C": "1yes", "EMPTY": ""}


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        *(("docker", line) for line in ("export A=hunter", "A =hunter", "=hunter")),
        *(("compose", line) for line in ("A B=hunter", "=hunter", 'A="hunter', "hunter!")),
    ],
)
def test_a_bad_line_is_named_and_not_quoted(parse, kind, line):
    with pytest.raises(UsageError, match="line 2") as raised:
        parse(kind, f"OK=1\n{line}\n")
    assert "hunter" not in str(raised.value)


def test_values_cannot_double_without_end(parse):
    with pytest.raises(UsageError, match="longer than 1 MiB"):
        parse("compose", "A=xx\n" + "A=$A$A\n" * 60)


@seed(14)
@reusing_the_folder
@given(st.dictionaries(st.sampled_from(["A", "b_1", "c.d"]), st.text("a $#'\"\\={}é")))
def test_any_value_can_be_written_and_read_back(parse, variables):
    def quoted(value):
        return value.replace("\\", "\\\\").replace('"', '\\"').replace("$", "$$")

    assert parse("docker", "".join(f"{name}={value}\n" for name, value in variables.items())) == variables
    assert parse("compose", "".join(f'{n}="{quoted(v)}"\n' for n, v in variables.items())) == variables


@seed(14)
@given(st.text("$A{}:-+? "))
def test_doubled_dollars_come_back_single(text):
    assert interpolate(text.replace("$", "$$"), PLACE, HOST.get) == text
