"""Where in a file flags and variables are written, and how one more would be."""

import re
from collections.abc import Iterator, Mapping

from validator.core.declared import Place, Section, Slot, Syntax
from validator.deployments.nodes import Node
from validator.deployments.workload import SERVER_PROGRAM

_FLAG = re.compile(r"""(?<![^\s"'\[,])--?\w+""")
_SERVER = re.compile(rf"""{SERVER_PROGRAM}(?=[\s"']|$)""")


def for_flags(parent: Node, node: Node) -> Section:
    """`node` is the command that `parent`, a service or container, has or could have."""
    words = node.items() if node.is_list else [node]
    script = next((word for word in words if word is not node and _is_script(word)), None)
    if node.position.in_brackets:  # the line may hold the values of variables too
        slot = None
    elif script or _is_script(node):
        slot = _in_script(script or node)
    elif node.is_text:
        slot = _at_end_of_text(node)
    else:
        slot = _in_collection(parent, node, Syntax.LIST_ITEM)
    return Section(
        node.name, node.key_place, slot, dict(pair for word in words for pair in _flag_places(word))
    )


def for_env(parent: Node, node: Node, syntax: Syntax, places: Mapping[str, Place]) -> Section:
    # A line in brackets is never shown, because it holds the values of other variables.
    slot = None if node.position.style else _in_collection(parent, node, syntax)
    return Section(node.name, node.key_place, slot, places)


def _numbered_lines(node: Node) -> list[tuple[Place, str]]:
    first, last = node.position.line, node.position.last_line
    return [
        (Place(node.source.file, n), line)
        for n, line in enumerate(node.source.lines[first - 1 : last], first)
    ]


def _flag_places(word: Node) -> Iterator[tuple[str, Place]]:
    """By the flag's name, since its value may come from a variable."""
    for place, line in _numbered_lines(word):
        for flag in _FLAG.findall(line):
            if flag in str(word.value):
                yield flag, place


def _is_script(word: Node) -> bool:
    """Whether the text is for a shell, which starts the server."""
    text = word.value if isinstance(word.value, str) else ""
    is_whole_command = word.name in ("command", "entrypoint")
    return bool(_SERVER.search(text) and re.search(r"sh\s+-\w*c\s" if is_whole_command else r"\s", text))


def _in_script(script: Node) -> Slot | None:
    for place, line in reversed(_numbered_lines(script)):
        if (calls := list(_SERVER.finditer(line))) and "--version" not in line:
            end = calls[-1].end()
            return Slot(place, Syntax.SHELL_WORD, line[:end] + " ", " ", line[end:], replaces=True)
    return None


def _at_end_of_text(node: Node) -> Slot | None:
    written = [(place, line) for place, line in _numbered_lines(node) if line.strip()]
    if not written or not node.value:
        return None
    place, line = written[-1]
    end = (
        len(line)
        if node.position.style in ("|", ">")
        else node.position.end_column - len(node.position.style)
    )
    return Slot(place, Syntax.SHELL_WORD, line[:end] + " ", " ", line[end:], replaces=True)


def _in_collection(parent: Node, node: Node, syntax: Syntax) -> Slot | None:
    if not node:
        return None if node.position.key_line else _as_new_key(parent, node.name, syntax)
    if node.position.in_brackets:
        return None
    place = Place(node.source.file, node.position.last_line)
    if node.position.style:
        return _before_bracket(node, syntax)
    line, column = node.position.first_entry
    lead = node.source.lines[line - 1][:column]
    return Slot(place, syntax, lead, f"\n{lead}") if re.fullmatch(" *(- +)?", lead) else None


def _before_bracket(node: Node, syntax: Syntax) -> Slot | None:
    """At the end of the last item's line, or inside the empty brackets."""
    items = node.items()
    last = items[-1].position if items else node.position
    if not node.position.line <= last.line <= node.position.last_line:  # the item is an alias
        return None
    line = node.source.lines[last.last_line - 1]
    end = last.end_column if items else last.end_column - 1
    place = Place(node.source.file, last.last_line)
    return Slot(place, syntax, line[:end] + (", " if items else ""), ", ", line[end:], replaces=True)


def _as_new_key(parent: Node, key: str, syntax: Syntax) -> Slot | None:
    first_line, indent = parent.position.first_entry
    own = [
        node
        for node in parent.entries().values()
        if node.position.line >= node.position.key_line >= first_line
    ]
    if parent.position.style or not own:
        return None
    after = next((node for node in own if node.name == "image"), own[0])
    opening, closing = "{}" if syntax is Syntax.NAME_COLON_VALUE else "[]"
    place = Place(parent.source.file, after.position.last_line)
    return Slot(place, syntax, f"{' ' * indent}{key}: {opening}", ", ", closing)
