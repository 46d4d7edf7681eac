import contextlib
import json

import pytest
import yaml
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from tests.deployments.test_kinds import ECS, KNATIVE, KSERVE, SELDON
from tests.deployments.test_manifest import CHART
from validator.core.errors import UsageError
from validator.deployments.yaml_files import read_yaml

reusing_the_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
TEXT = st.text("ab1 :#-'\"\n$/é", max_size=6)
JSON = st.recursive(
    st.booleans() | st.integers(-99, 99) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT.filter(bool), inner, max_size=3),
    max_leaves=6,
)
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@seed(14)
@reusing_the_folder
@given(st.lists(JSON, min_size=1, max_size=3), st.sampled_from([json.dumps, yaml.safe_dump]))
def test_what_is_written_as_yaml_or_json_is_read_back(write, value, dump):
    (path := write("f.yaml", "")).write_text(dump(value))
    assert read_yaml(path).documents[0].as_json() == value


def places_in(value):
    children = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in children:
        yield value, key
        if isinstance(child, dict | list):
            yield from places_in(child)


@seed(14)
@settings(reusing_the_folder, max_examples=300)
@given(
    st.sampled_from([CHART, KSERVE, KNATIVE, SELDON, ECS]),
    st.integers(0, 10_000),
    st.none() | JSON,
    st.booleans(),
)
def test_any_value_in_any_place_is_read_or_refused(read, sample, index, value, on_cluster):
    documents = list(yaml.load_all(sample, yaml.CSafeLoader))
    places = list(places_in(documents))
    parent, key = places[index % len(places)]
    parent[key] = value
    with contextlib.suppress(UsageError):
        workload = read(yaml.dump_all(documents, Dumper=yaml.CSafeDumper), on_cluster=on_cluster)
        assert all(isinstance(word, str) for word in (*workload.command, *workload.env.values()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", "it is empty"),
        ("kind: Service\nspec: {}", "It has only Service"),
        ("spec:\n\tcontainers: []", "line 2: it is not valid YAML"),
        ("spec: {containers: [{name: a, image: {{ .Values.image }} }]}", "it is a Helm template"),
        ("spec: &a {containers: [*a]}", "an alias comes before the end of its anchor"),
        ("kind: Pod\nspec: {}\n\nkind: Service", "line 4: kind is already set on line 1"),
        ("a: \0", "not valid YAML"),
        pytest.param("[" * 99, "nested too deeply", id="deep"),
        pytest.param(LAUGHS, "more than 1,000,000 values", id="aliases"),
    ],
)
def test_a_file_that_is_no_deployment_is_refused(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_a_key_may_be_repeated_with_the_same_value(container):
    assert container("image: x").image == "x"


def test_json_may_escape_an_emoji(read):
    pod = {"spec": {"containers": [{"name": "a", "image": "x", "args": ["\U0001f527"]}]}}
    assert read(json.dumps(pod)).command == ("\U0001f527",)
