"""What a runtime has to be told about the server that it runs."""

import os
import re

EMBEDDED_SERVER = "validator.workers.embedded"  # the module to run
HOST_ENV = {"NO_GCE_CHECK": "true"}  # or else TensorFlow looks for Google Cloud's metadata server
# Patterns that the JSON of a Pod's container may match if it runs the server.
CONTAINER_SIGNS = (
    r"tensorflow_model_server|tf_serving_entrypoint|--model_(base_path|config_file)",
    r'"(image|name)": "[^"]*(serving|tfs)',
    r'"containerPort": 850[01]\b',
)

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
