"""What a runtime has to be told about the server that it runs."""

import os
import re

EMBEDDED_SERVER = "validator.workers.embedded"  # the module to run
HOST_ENV = {"NO_GCE_CHECK": "true"}  # or else TensorFlow looks for Google Cloud's metadata server

_TENSORFLOWS = re.compile(r"(TF|XLA|TENSORFLOW)_")
# Terraform and Azure Pipelines use the same prefix, and a server has no Keras.
_OTHERS = re.compile(
    r"TF_(BUILD|INPUT|WORKSPACE|DATA_DIR|IN_AUTOMATION|USE_LEGACY_KERAS|LOG"
    r"|(CLI|CLOUD|LOG|PLUGIN_CACHE|REGISTRY|TOKEN|VAR)_.*)"
)


def leaked_variables() -> tuple[str, ...]:
    """Our variables that TensorFlow or XLA would act on, and that so could change a verdict."""
    return tuple(
        sorted(name for name in os.environ if _TENSORFLOWS.match(name) and not _OTHERS.fullmatch(name))
    )
