"""Unpacking gives the files back, or one clear error, and never writes outside its folder."""

import gzip
import io
import shutil
import stat
import tarfile
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from validator.core.errors import UnavailableError, UsageError
from validator.storage.archives import unpack

FILES = {"1/saved_model.pb": b"graph" * 200, "1/variables/variables.index": bytes(range(256)) * 8}
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def tar_of(entries):
    """Each entry is a name with bytes, or with a kind of link and its target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in entries:
            member = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
            else:
                member.type, member.linkname = content
                archive.addfile(member)
    return buffer.getvalue()


def tar_gz_of(entries):
    return gzip.compress(tar_of(entries), mtime=0)


def zip_of(entries):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in dict(entries).items():
            member = zipfile.ZipInfo(name)
            if not isinstance(content, bytes):
                member.external_attr, content = stat.S_IFLNK << 16, content[1]
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


PACKERS = [tar_of, tar_gz_of, zip_of]


def link(target):
    return tarfile.SYMTYPE, target


def unpacked(data, folder):
    (folder / "archive").write_bytes(data)
    destination = folder / "a" / "b" / "unpacked"
    unpack(folder / "archive", destination, "m.tar.gz")
    files = (path for path in destination.rglob("*") if path.is_file())
    return {str(path.relative_to(destination)): path.read_bytes() for path in files}


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize("prefix", ["", "./", "/"])
def test_the_files_come_back(pack, prefix, tmp_path):
    assert unpacked(pack((prefix + name, data) for name, data in FILES.items()), tmp_path) == FILES


def test_links_within_the_archive_are_kept(tmp_path):
    entries = [
        ("soft", link("1/saved_model.pb")),
        *FILES.items(),
        ("hard", (tarfile.LNKTYPE, "1/saved_model.pb")),
    ]
    found = unpacked(tar_of(entries), tmp_path)
    assert found["soft"] == found["hard"] == FILES["1/saved_model.pb"]


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize(
    "entries",
    [
        [("../outside", b"x")],
        [("weights", link("../../blobs/1234"))],
        [("weights", link("/data/weights"))],
        [("here", link(".")), ("up", link("here/.."))],
    ],
)
def test_what_leads_out_is_refused(pack, entries, tmp_path):
    with pytest.raises(UsageError, match=r"m\.tar\.gz has an? \w+ that points outside it"):
        unpacked(pack(entries), tmp_path)


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 0xFF]) + data[place + 1 :]


@pytest.mark.parametrize(
    "data",
    [
        tar_gz_of(FILES.items())[:200],
        tar_gz_of(FILES.items())[:-4],
        flipped(tar_gz_of(FILES.items()), -6),
        tar_of(FILES.items())[:1536],
        flipped(tar_of(FILES.items()), 1540),
        zip_of(FILES.items())[:-30],
        flipped(zip_of(FILES.items()), 50),
        gzip.compress(b"no tar"),
    ],
    ids=[
        "cut",
        "no length",
        "checksum",
        "cut between files",
        "header",
        "zip cut",
        "zip content",
        "only gzip",
    ],
)
def test_damage_is_named(data, tmp_path):
    with pytest.raises(UsageError, match=r"m\.tar\.gz is damaged, and cannot be unpacked: \w"):
        unpacked(data, tmp_path)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<?xml version='1.0'?><Error>AccessDenied</Error>", "failed download"),
    ],
)
def test_what_only_stands_for_an_archive_is_named(data, words, tmp_path):
    with pytest.raises(UsageError, match=words):
        unpacked(data, tmp_path)


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize(("limit", "value"), [("MOST_BYTES", 2000), ("MOST_ENTRIES", 2), ("DEEPEST", 2)])
def test_limits(pack, limit, value, tmp_path, monkeypatch):
    monkeypatch.setattr(f"validator.runtimes.files.{limit}", value)
    with pytest.raises(UnavailableError, match=r"m\.tar\.gz is .* the limit"):
        unpacked(pack(FILES.items()), tmp_path)


PATHS = (
    st.lists(st.sampled_from(["a", "b", "..", ".", ""]), min_size=1, max_size=4).map("/".join).filter(bool)
)
LINKS = st.tuples(
    st.sampled_from([tarfile.SYMTYPE, tarfile.LNKTYPE]), PATHS.filter(lambda path: path[0] != "/")
)


@SEEDED
@given(st.sampled_from(PACKERS), st.lists(st.tuples(PATHS, st.just(b"x") | LINKS), max_size=5))
def test_no_names_or_links_write_outside(tmp_path_factory, pack, entries):
    folder = tmp_path_factory.mktemp("names")
    with suppress(UsageError, UnavailableError):
        unpacked(pack(entries), folder)
    outside = {*folder.glob("*"), *folder.glob("a/*"), *folder.glob("a/b/*")}
    assert {str(path.relative_to(folder)) for path in outside} <= {"archive", "a", "a/b", "a/b/unpacked"}
    shutil.rmtree(folder)


@SEEDED
@given(st.data())
def test_a_changed_or_cut_tar_gz_never_gives_other_files(tmp_path_factory, data):
    whole = tar_gz_of(FILES.items())
    place = data.draw(st.integers(0, len(whole) - 1))
    folder = tmp_path_factory.mktemp("damage")
    with suppress(UsageError):
        assert unpacked(data.draw(st.sampled_from([whole[:place], flipped(whole, place)])), folder) == FILES
    shutil.rmtree(folder)
