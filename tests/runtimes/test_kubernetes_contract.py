"""The Runtime contract on a real cluster.

Its other tests ask for what a Pod does not have: files with their owners, a refusal of volume claims, a
`docker run` to type, and a static entrypoint that ends at once. test_kubernetes_cluster.py has their like.
"""

import inspect
import json
from contextlib import closing

import pytest

from tests.runtimes import test_contract as contract
from tests.runtimes.support import standard_image
from tests.support.cluster import load_image, pod_in, shared_namespace
from tests.support.runtimes import Target
from validator.core.deadline import Deadline
from validator.core.deployment import Cluster
from validator.core.progress import silent
from validator.runtimes.kubernetes.runtime import KubernetesRuntime


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    namespace = shared_namespace()
    image = load_image(standard_image())
    template = tmp_path_factory.mktemp("template") / "pod.json"
    template.write_text(json.dumps({"spec": {"containers": [{"name": "main", "command": ["/bin/busybox"]}]}}))
    target = Target("kubernetes", image, namespace.environment)
    cluster = Cluster(namespace.name, pod=pod_in(template))
    with target.environment(), closing(KubernetesRuntime(image, cluster)) as runtime:
        yield target, runtime, runtime.prepare("never", silent, Deadline(600))


@pytest.mark.parametrize(
    "test",
    [
        contract.test_arguments_and_variables_arrive_unchanged,
        contract.test_a_server_can_be_watched_and_reached,
        contract.test_the_log_is_complete_once_there_is_an_exit,
        contract.test_nothing_outlives_a_missed_deadline,
        contract.test_launches_at_once_do_not_interfere,
        contract.test_a_missing_entrypoint_is_the_images_fault,
        contract.test_a_mount_point_is_never_made_in_the_users_folder,
        contract.test_the_charge_includes_a_process_that_has_ended,
        contract.test_a_gpu_that_is_not_there_is_never_ignored,
        contract.test_files_are_read_with_links_kept_inside_the_image,
    ],
)
def test_contract(test, prepared, request):
    own = {"engine": "kubernetes", "opened": lambda _: prepared, "runtime": prepared[1]}
    test(*(own.get(name) or request.getfixturevalue(name) for name in inspect.signature(test).parameters))
