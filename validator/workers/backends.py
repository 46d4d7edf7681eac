"""Ask one framework which backends it has, and where a small compiled operation runs.

    python -c SOURCE survey | tensorflow | jax | torch | torch_xla

This runs in other people's environments: any Python from 3.8, and the standard library only. Each
fact is printed as soon as it is known, because a framework that dislikes its settings may abort.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import json
import logging
import os
import platform
import re
import sys
import traceback
from typing import Any

MARK = "validate-serving-fact "
SETTINGS = (
    "CUDA_VISIBLE_DEVICES",
    "JAX_PLATFORMS",
    "JAX_PLATFORM_NAME",
    "PJRT_DEVICE",
    "TF_XLA_FLAGS",
    "XLA_FLAGS",
)
NUMBERS = [0.0, 1.0, 2.0]


def tell(**facts: object) -> None:
    print("\n" + MARK + json.dumps(facts), flush=True)  # the framework may have left a line open


def survey() -> None:
    specs = {name: importlib.util.find_spec(name) for name in FRAMEWORKS}
    tell(
        python=platform.python_version(),
        executable=sys.executable,
        installed=[name for name, spec in specs.items() if spec and spec.origin],  # not a bare folder
        settings={name: os.environ[name] for name in SETTINGS if name in os.environ},
    )


def ask_tensorflow(tf: Any) -> None:
    kinds = [device.device_type.lower() for device in tf.config.list_physical_devices()]
    tell(registered=sorted(set(kinds)))
    option = "experimental_compile" if re.match(r"2\.[0-4]\.", tf.__version__) else "jit_compile"
    result = tf.function(lambda x: tf.sin(x) * 2, autograph=False, **{option: True})(tf.constant(NUMBERS))
    tell(values=result.numpy().tolist(), ran_on=result.backing_device.rpartition("device:")[2].lower())


class AbsentBackends(logging.Handler):
    """Collects JAX's notes on the backends that it tried, which many users' logging set-ups show."""

    def emit(self, record: logging.LogRecord) -> None:
        line = record.getMessage()
        match = re.match(r"Unable to initialize backend '(\w+)'", line)
        if match:
            tell(absent={match[1]: line})


def ask_jax(jax: Any) -> None:
    for name in ("jax._src.xla_bridge", "jax._src.lib.xla_bridge", "absl"):  # by release, newest first
        logging.getLogger(name).setLevel(logging.INFO)
        logging.getLogger(name).addHandler(AbsentBackends())
    bridge = sys.modules.get("jax._src.xla_bridge") or sys.modules["jax._src.lib.xla_bridge"]
    tell(registered=sorted(bridge.backends()))
    numpy = importlib.import_module("jax.numpy")
    result = jax.jit(lambda x: numpy.sin(x) * 2)(numpy.array(NUMBERS))
    device = next(iter(result.devices())) if hasattr(result, "devices") else result.device()
    names = [name for name, backend in bridge.backends().items() if device in backend.devices()]
    tell(values=result.tolist(), ran_on=f"{names[0] if names else device.platform}:{device.id}")


def ask_torch(torch: Any) -> None:
    modules = {
        "cuda": torch.cuda,
        "mps": getattr(torch.backends, "mps", None),
        "xpu": getattr(torch, "xpu", None),
    }
    accelerators = [name for name, module in modules.items() if module and module.is_available()]
    tell(registered=["cpu", *accelerators])
    if hasattr(torch, "get_default_device"):
        tell(default_device=default_device(torch))
        with torch.device("meta"):
            tell(default_device_in_block=default_device(torch))
    numbers = torch.tensor(NUMBERS)
    if accelerators and numbers.device.type == "cpu":  # PyTorch never picks one by itself
        numbers = numbers.to(accelerators[0])
    # torch.compile would need a C++ compiler, which an export environment can well do without.
    result = torch.jit.trace(lambda x: torch.sin(x) * 2, numbers)(numbers)
    tell(values=result.tolist(), ran_on=str(result.device))


def default_device(torch: Any) -> dict[str, str]:
    return {"claimed": str(torch.get_default_device()), "actual": str(torch.empty(1).device)}


def ask_torch_xla(torch_xla: Any) -> None:
    torch = importlib.import_module("torch")
    model = importlib.import_module("torch_xla.core.xla_model")
    device = torch_xla.device() if hasattr(torch_xla, "device") else model.xla_device()
    tell(registered=[model.xla_device_hw(device).lower()])
    result = torch.sin(torch.tensor(NUMBERS, device=device)) * 2
    values = result.cpu().tolist()  # this is what compiles and runs it
    tell(values=values, ran_on=f"{model.xla_device_hw(result.device).lower()}:{result.device.index or 0}")


FRAMEWORKS = {"tensorflow": ask_tensorflow, "jax": ask_jax, "torch": ask_torch, "torch_xla": ask_torch_xla}


def limit_side_effects() -> None:
    """Ask no cloud metadata server, take no more GPU memory than needed, and leave no files."""
    os.environ.update(NO_GCE_CHECK="true", TPU_SKIP_MDS_QUERY="1")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    sys.dont_write_bytecode = True
    with contextlib.suppress(ImportError):
        resource = importlib.import_module("resource")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def main(name: str) -> None:
    if sys.path[:1] == [""]:  # `-c` adds the working directory, which is no part of the environment
        del sys.path[0]
    limit_side_effects()
    if name == "survey":
        survey()
        return
    try:
        framework = importlib.import_module(name)
        tell(imported=True, version=getattr(framework, "__version__", None))
        FRAMEWORKS[name](framework)
    except Exception as error:
        traceback.print_exc()
        tell(error=f"{type(error).__name__}: {error}" if str(error) else type(error).__name__)


if __name__ == "__main__":
    main(sys.argv[1])
