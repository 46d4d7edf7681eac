import pytest

from validator.core.deployment import Deployment, Mount
from validator.core.errors import UsageError
from validator.launch.placement import MisplacedModel, find_misplaced_model

ALL, THIRD = "model_version_policy { all {} }", "model_version_policy { specific { versions: 3 } }"


@pytest.fixture
def listing(tmp_path):
    def write(**policies):
        entries = (
            f'config {{ name: "{name}" base_path: "/models/{name}" {policy} }}'
            for name, policy in policies.items()
        )
        (tmp_path / "models.config").write_text(f"model_config_list {{ {' '.join(entries)} }}")
        return (f"--model_config_file={tmp_path / 'models.config'}",)

    return write


@pytest.mark.parametrize(
    ("folders", "model", "policies", "expected"),
    [
        (["m/1", "m/2"], "m", None, {"model": ([2], True)}),
        (["m/5"], "m/5", None, {"model": ([5], True)}),
        (["export"], "export", None, {"model": ([1], True)}),
        (["image/models/model/4"], None, None, {"model": ([4], False)}),
        (["image/models/model/4", "m/1"], "m", None, {"model": ([1], True)}),
        (["m/1", "m/2"], "m", {"a": ALL}, {"a": ([1, 2], True)}),
        (["export"], "export", {"a": THIRD}, {"a": ([3], True)}),
        (["all/a/1", "all/b/2"], "all", {"a": "", "b": ""}, {"a": ([1], True), "b": ([2], True)}),
        (["a/1", "image/models/b/2"], "a/1", {"a": "", "b": ""}, {"a": ([1], True), "b": ([2], False)}),
    ],
)
def test_which_versions_are_served_and_whether_we_supply_them(
    configured, saved, listing, tmp_path, folders, model, policies, expected
):
    saved(*folders)
    *_, config = configured(
        Deployment(model and tmp_path / model, flags=listing(**policies) if policies else ())
    )
    assert {each.entry.name: (list(each.versions), each.supplied) for each in config.placements} == expected
    assert config.errors == ()


def test_a_model_that_the_user_mounts_is_not_mounted_again(configured, saved, tmp_path):
    saved("m/1")
    *_, config = configured(Deployment(tmp_path / "m", mounts=(Mount(tmp_path / "m", "/models/model"),)))
    assert not config.placements[0].supplied


@pytest.mark.parametrize(
    ("policies", "check", "subject"),
    [({"a": THIRD}, "flags.config", "a"), ({"a": "", "b": ""}, "model.layout", "b")],
)
def test_what_a_config_names_and_is_not_there(configured, saved, listing, tmp_path, policies, check, subject):
    saved("a/1")
    *_, config = configured(Deployment(tmp_path / "a", flags=listing(**policies)))
    assert [(error.check, str(error.subject)) for error in config.errors] == [(check, subject)]


def test_a_model_that_the_config_does_not_list_is_misuse(configured, saved, listing, tmp_path):
    saved("m/1", "image/models/a/1", "image/models/b/1")
    with pytest.raises(UsageError, match="none of the models in the config file: a and b"):
        configured(Deployment(tmp_path / "m", flags=listing(a="", b="")))


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("image/models/other/1", MisplacedModel("/models/model", "/models/other", certain=True)),
        ("image/models/model/1", None),
        ("image/models/other/latest", None),
    ],
)
def test_a_model_beside_an_empty_base_path_is_found(configured, saved, folder, expected):
    saved(folder)
    workspace, _, deployment, _ = configured(Deployment())
    assert find_misplaced_model(workspace, "/models/model", deployment, None) == expected


@pytest.mark.parametrize(
    ("source", "target", "is_sound"),
    [
        ("all/m/1", "/models/model", False),
        ("all/m/1", "/models/model/latest", False),
        ("all/m", "/models/model/1", False),
        ("all/m/1", "/models/model/7", True),
        ("all", "/config", True),
        ("other", "/models/model", True),
    ],
)
def test_our_mount_does_not_hide_a_wrong_one(configured, saved, tmp_path, source, target, is_sound):
    saved("all/m/1", "other/1")
    *_, config = configured(Deployment(tmp_path / "all/m", mounts=(Mount(tmp_path / source, target),)))
    assert [error.check for error in config.errors] == ([] if is_sound else ["model.layout"])


@pytest.mark.parametrize(
    ("policies", "model", "fixes"),
    [
        ({"ranker": ""}, "ranker", []),
        ({"rankr": ""}, "ranker", ['In the config, write base_path: "/models/ranker".']),
        ({"ranker": THIRD}, "ranker/1", ["Add that version, or correct the config."]),
    ],
)
def test_a_config_must_fit_the_mounted_model(configured, saved, listing, tmp_path, policies, model, fixes):
    saved("all/ranker/1")
    mounts = (Mount(tmp_path / "all", "/models"),)
    *_, config = configured(Deployment(tmp_path / "all" / model, flags=listing(**policies), mounts=mounts))
    assert [each.error.fix for each in config.errors] == fixes


@pytest.mark.parametrize(
    ("flag", "is_sound"),
    [
        ("--model_name=${MODEL_NAME}", False),
        ('--model_name="m"', False),
        ("--model_name=m --enable_batching", False),
        ("--model_base_path=/models/$(NAME)", False),
        ("--model_name=m--v2", True),
        ("--model_base_path=/srv/$REAL", True),
        ("--model_base_path=/srv/o'brien", True),
    ],
)
def test_shell_syntax_that_no_shell_read(configured, saved, tmp_path, flag, is_sound):
    saved("m/1", "image/srv/$REAL/1")
    *_, config = configured(Deployment(tmp_path / "m", flags=(flag,)))
    assert [error.check for error in config.errors] == ([] if is_sound else ["flags.config"])
