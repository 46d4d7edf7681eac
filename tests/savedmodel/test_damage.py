"""Whatever has happened to a model's files, we give a ModelError, or else a model and requests for it."""

import contextlib
import itertools
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.models.editing import SERVE, copy_of, editing
from validator.inputs.invent import invent
from validator.inputs.request import NoRequestError
from validator.savedmodel.model import ModelError
from validator.savedmodel.reader import read_model

MODELS = st.sampled_from(
    ["lookup", "image_bytes", "tf1_vocabulary", "tf1_classify", "dropout", "old_parsers"]
)
QUICK = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def use(version):
    with contextlib.suppress(ModelError):
        model = read_model(version, SERVE)
        for signature in model.signatures.values():
            with contextlib.suppress(NoRequestError):
                for request in itertools.islice(invent(model, signature), 3):
                    assert request.inputs.keys() == signature.inputs.keys()


def scramble(graph, random):
    """Changes that still parse, and so get further than damaged bytes do."""
    bodies = [graph.graph_def.node, *(function.node_def for function in graph.graph_def.library.function)]
    nodes = [node for body in bodies for node in body]
    for _ in range(random.randint(1, 12)):
        node, other = random.choice(nodes), random.choice(nodes)
        change = random.randrange(6)
        if change == 0:
            node.op = other.op
        elif change == 1:
            del node.input[random.randint(0, 2) :]
        elif change == 2:
            node.input.insert(0, random.choice([*other.input, node.name, f"{other.name}:9", ""]))
        elif change == 3 and node.attr:
            del node.attr[random.choice(sorted(node.attr))]
        elif change == 4 and other is not node:
            for key in other.attr:
                node.attr[key].CopyFrom(other.attr[key])
        elif node.attr:
            node.attr[random.choice(sorted(node.attr))].i = random.choice([-7, -1, 0, 3, 1 << 40])


@QUICK
@given(
    MODELS, st.sampled_from(["saved_model.pb", "variables/variables.index"]), st.randoms(use_true_random=True)
)
def test_damaged_bytes(name, file, random):
    with tempfile.TemporaryDirectory() as folder:
        version = copy_of(name, Path(folder))
        path = version / file if (version / file).exists() else version / "saved_model.pb"
        data = bytearray(path.read_bytes())
        for _ in range(random.randint(1, 4)):
            data[random.randrange(len(data))] = random.randrange(256)
        path.write_bytes(data)
        use(version)


@QUICK
@given(MODELS, st.randoms(use_true_random=True))
def test_damaged_graphs(name, random):
    with tempfile.TemporaryDirectory() as folder:
        version = copy_of(name, Path(folder))
        with editing(version) as graph:
            scramble(graph, random)
        use(version)
