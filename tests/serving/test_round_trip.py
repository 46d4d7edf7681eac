"""Tensors of every dtype and shape come back unchanged from a live server, over both protocols."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from validator.core import protos
from validator.core.deadline import Deadline
from validator.core.deployment import Deployment, Mount
from validator.core.progress import silent
from validator.core.tensors import DTYPES, dtype_number, dtype_of, from_proto, numpy_dtype, to_proto
from validator.launch.record import Ports
from validator.launch.server import Server
from validator.runtimes.interface import Launch
from validator.runtimes.select import select_runtime
from validator.serving import rest
from validator.serving.reply import Address

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def server(image, tmp_path_factory):
    saved = protos.message("tensorflow.core.protobuf.saved_model_pb2", "SavedModel")()
    meta = saved.meta_graphs.add(meta_info_def={"tags": ["serve"]})
    for dtype in DTYPES:
        number = dtype_number(dtype)
        meta.graph_def.node.add(name=dtype, op="Placeholder").attr["dtype"].type = number
        meta.graph_def.node.add(name=f"{dtype}_out", op="Identity", input=[dtype]).attr["T"].type = number
        signature = meta.signature_def[dtype]
        signature.method_name = "tensorflow/serving/predict"
        for info, node in ((signature.inputs["x"], dtype), (signature.outputs["y_bytes"], f"{dtype}_out")):
            info.name, info.dtype, info.tensor_shape.unknown_rank = f"{node}:0", number, True
    base = tmp_path_factory.mktemp("echo")
    (base / "1").mkdir()
    (base / "1" / "saved_model.pb").write_bytes(saved.SerializeToString())
    deadline = Deadline(600)
    with closing(select_runtime(Deployment(image=image))) as runtime:
        runtime.prepare("never", silent, deadline)
        launch = Launch(mounts=(Mount(base, "/models/model"),), ports=(8500, 8501))
        with (
            runtime.start(launch, deadline) as instance,
            closing(Server(instance, Ports(8500, 8501), deadline)) as server,
        ):
            assert server.wait_until_ready("model", lambda: True)
            yield server


def tensors(dtype):
    shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)
    if dtype == "string":
        return arrays.arrays(
            object, shapes, elements=st.binary(max_size=8) | st.text(max_size=8).map(str.encode)
        )
    if dtype == "bfloat16":
        return arrays.arrays(np.uint16, shapes).map(lambda bits: bits.view(numpy_dtype(dtype)))
    if dtype == "float64":
        return arrays.arrays(
            dtype, shapes, elements=st.floats(-1e300, 1e300) | st.sampled_from([np.nan, np.inf])
        )
    return arrays.arrays(dtype, shapes)


def assert_same(got, sent):
    assert (dtype_of(got), got.shape) == (dtype_of(sent), sent.shape)
    with np.errstate(invalid="ignore"):
        assert np.all((got == sent) | ((got != got) & (sent != sent)))


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(DTYPES).flatmap(tensors))
def test_a_tensor_survives_both_protocols(server, sent):
    dtype, address = dtype_of(sent), Address("model")
    assert_same(from_proto(to_proto(sent)), sent)
    reply = server.grpc.predict(address, dtype, {"x": sent}, 60)
    assert reply.ok, str(reply)
    assert_same(reply.outputs["y_bytes"], sent)
    if dtype in rest.DTYPES and sent.size:
        for rows in {False, rest.has_rows({"x": sent})}:
            body = rest.encode_request(dtype, {"x": sent}, rows=rows)
            reply = server.rest.predict(address, body, {"y_bytes": dtype}, 60)
            assert reply.ok, str(reply)
            if dtype == "float64":  # the real server's JSON parser is off by a few units in the last place
                np.testing.assert_allclose(
                    reply.outputs["y_bytes"], sent, rtol=1e-14, atol=1e-300, strict=True
                )
            else:
                assert_same(reply.outputs["y_bytes"], sent)


def test_a_reply_that_claims_a_trillion_elements_is_refused():
    proto = to_proto(np.float32([]))
    proto.tensor_shape.dim[0].size = 10**12
    with pytest.raises(ValueError, match="size limit"):
        from_proto(proto)


def test_strings_that_come_as_tensor_content():
    proto = to_proto(np.array([b"", b""], object))
    del proto.string_val[:]
    proto.tensor_content = b"\x01\x82\x01a" + b"b" * 130
    assert from_proto(proto).tolist() == [b"a", b"b" * 130]
    proto.tensor_content = proto.tensor_content[:-1]
    with pytest.raises(ValueError, match="stated lengths"):
        from_proto(proto)
