"""Which platform the deployment is meant for."""

import posixpath

from validator.core.deployment import Deployment
from validator.core.devices import hides_gpus
from validator.core.findings import Platform
from validator.features.facts import Facts, PlatformChoice
from validator.features.step import Step, When
from validator.image.facts import ImageFacts


def choose_platform(deployment: Deployment, image: ImageFacts) -> PlatformChoice:
    gpus = bool(deployment.resources.gpus or image.info.resources.gpus)
    if deployment.platform != "auto":
        return PlatformChoice(
            Platform(deployment.platform), f"--platform {deployment.platform} was given", gpus
        )
    if gpus:
        return PlatformChoice(Platform.CUDA, "a GPU was asked for", gpus)
    if deployment.declared and deployment.declared.wants_gpu:
        return PlatformChoice(Platform.CUDA, f"{deployment.declared.name} asks for a GPU")
    if deployment.gpu_model:
        return PlatformChoice(Platform.CUDA, "--gpu-model was given")
    if image.cuda.runtime and deployment.declared:
        return PlatformChoice(Platform.CPU, f"{deployment.declared.name} asks for no GPU")
    if image.cuda.runtime:
        library = posixpath.basename(image.cuda.runtime)
        return PlatformChoice(Platform.CUDA, f"the image ships the CUDA runtime, {library}")
    return PlatformChoice(Platform.CPU, "no GPU was asked for, and no CUDA runtime comes with the server")


choose = Step(When.BEFORE_LAUNCH, after_failure=True, gather=choose_platform)


def may_simulate(facts: Facts) -> bool:
    """Whether the target is a GPU that this run lacks, and that the server could use."""
    if facts.platform is not Platform.CUDA or facts.target.gpus_requested or facts.gpu_evidence:
        return False
    built_without_cuda = facts.image is not None and facts.image.scan.cuda_device is False
    return facts.options.simulate_gpu and not built_without_cuda and not hides_gpus(facts.env)
