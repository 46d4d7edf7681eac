"""The scripts that start a container, and the folders in which they may expect a model."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import PurePosixPath

from validator.core import shell
from validator.image.command import which
from validator.image.view import ImageView

_MOST_SCRIPTS, _MOST_LOOKS = 12, 40
_SCRIPT = re.compile(r"(?<![\w./-])[\w./-]{1,200}\.(?:sh|py)\b")
_IMPORT = re.compile(r"^(?:import|from) (\w+)", re.MULTILINE)
_PATH = re.compile(r"(?:(?<=:-)|(?<![\w./:})-]))(?:/[\w.-]{1,100}){1,12}")
_SYSTEM = re.compile(
    r"/(proc|sys|dev|bin|sbin|lib\w*|usr/(local/)?(s?bin|lib\w*))(/|$)|/(tmp|run|var|home|root)$"
)


def read_scripts(
    words: Sequence[str], env: Mapping[str, str], workdir: str, view: ImageView
) -> tuple[str, ...]:
    """The container's command, and the text of the shell and Python files that it leads to."""
    command = " ".join(words)
    texts = {"": command}
    names = [
        word for word in (*words[:4], *_SCRIPT.findall(command)) if re.fullmatch(r"[\w./][\w./-]*", word)
    ]
    for look, name in enumerate(names):
        if look == _MOST_LOOKS or len(texts) > _MOST_SCRIPTS:
            break
        info = which(name, env, workdir, view) or which(f"./{name}", env, workdir, view)
        if info and info.path not in texts and (text := view.text(info.path)):
            texts[info.path] = text
            beside = (f"{posixpath.dirname(info.path)}/{module}.py" for module in _IMPORT.findall(text))
            names += [found for found in (*_SCRIPT.findall(text), *beside) if found not in names]
    return tuple(texts.values())


def model_folders(
    log: Iterable[str], scripts: Sequence[str], env: Mapping[str, str], view: ImageView
) -> Iterator[str]:
    """Where an entrypoint that started no server may want the model, the likeliest first.

    Each is a path that the entrypoint names, and that holds nothing.
    """
    expanded = (word for script in scripts for words, _ in shell.commands(script, (), env) for word in words)
    printed = _folders(log)
    written = _folders((*expanded, *scripts, *env.values()))
    for folder in dict.fromkeys((*filter(_is_named_model, (*printed, *written)), *printed, *written)):
        found = view.stat(folder)
        if found is None or (found.is_dir and not view.names(folder)):
            yield f"{folder}/model" if folder.endswith("/models") else folder


def _folders(texts: Iterable[str]) -> list[str]:
    """The absolute paths in some texts, each cut before a version's number or a file's name."""
    folders = []
    for path in (path for text in texts for path in _PATH.findall(text)):
        names = PurePosixPath(path.rstrip(".")).parts[1:]
        parts = list(takewhile(lambda name: not name.isdigit() and "." not in name, names))
        named = [count for count, name in enumerate(parts, 1) if _is_named_model(name)]
        folders += ["/" + "/".join(parts[:count]) for count in (*named, len(parts)) if count]
    return [folder for folder in folders if not _SYSTEM.match(folder)]


def _is_named_model(path: str) -> bool:
    name = posixpath.basename(path).lower()
    return "model" in name and "model_server" not in name
