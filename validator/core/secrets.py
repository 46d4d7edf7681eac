"""Which values are secret, and masking them in text."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from urllib.parse import quote, unquote

MASK = "***"

Pair = tuple[str, str]  # a name and its value

# What TensorFlow, CUDA, their libraries and the stock entrypoint read.
# Teams name their own variables TF_*, GRPC_*, LD_* and NVIDIA_* too.
_KNOWN_VARIABLE = re.compile(
    r"TF_(CPP|XLA|NUM|ENABLE|DISABLE|USE|FORCE|GPU|CUDA|CUDNN|CUBLAS|DETERMINISTIC|AUTOTUNE|TRT|MLIR|DUMP)_\w+"
    r"|(XLA|JAX|PJRT|OMP|KMP|MKL|DNNL|ONEDNN|MALLOC|LC|CUDA|CUDNN|CUBLAS|NCCL)_\w+|LD_(LIBRARY_PATH|PRELOAD)"
    r"|TENSORFLOW_IN\w+_OP_PARALLELISM|GRPC_(VERBOSITY|TRACE)|NVIDIA_(VISIBLE|DRIVER|REQUIRE|TF32)_\w+"
    r"|MODEL_NAME|MODEL_BASE_PATH|NO_GCE_CHECK|PATH|LANG|TZ|TMPDIR"
)
_SECRET_WORD = re.compile(
    r"\w*(?:token|secret|pass|password|passwd|passphrase|apikey|accesskey|privatekey)\d*"
    r"|(?:secrets|pwd|key|auth|authorization|credentials?|creds|cookie|pat|sas|sig)\d*"
)
# The last word of a name that says where a secret is, or how it is used.
_DESCRIBES_A_SECRET = frozenset(
    {"file", "path", "dir", "sock", "name", "mode", "type", "host", "port", "prefix", "ttl"}
)
_TRIVIAL = frozenset({"", "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null"})
_SHORTEST = 4  # a shorter value is masked only after its name
_DISTINCTIVE = 8  # a shorter value is masked only as a whole word
_NUMBER_OR_PATH = re.compile(r"[\d.,-]+|/[\w./:-]*")
_ASSIGNED = re.compile(r"""[\w"'] ?[=:] *(?:"([^"\n]+)"|'([^'\n]+)'|([^\s,;"'][^\n,;]*))""")
_SETTING = re.compile(r"(?<![\w.-])([\w.-]{1,100})=(?=([^\s,;&]{1,4000}))")
_IN_TEXT = re.compile(r"""(?<![\w.-])([\w.-]{1,100})(=["']?)([^\s,;&?"']{4,})""")  # as in a pasted log
# A port before a path has the form of a password, and so does the tag in `name:tag@sha256:...`.
_PASSWORD = r"(?!\d{1,5}/|//)(\S{1,500})(?=@(?!sha256:)|(?<=\.\.\.)$)"
_URL_PASSWORD = re.compile(
    rf"""((?:://[^\s/:]{{0,200}}|(?:^|=["']?)[\w.%-]{{1,200}}(?=:\S{{1,500}}@)):){_PASSWORD}"""
)
_URL_TOKEN = re.compile(r"(://)([\w-]{20,500})(?=@(?!sha256:))")
# As a start script hands them to curl. A variable's name is no secret.
_CREDENTIALS = re.compile(
    r"""(Authorization: \w+ |\bcurl\b.{0,200}? (?:-u|--user) ["']?[\w.@-]+:)(?!\$)[^\s"'`]+""", re.IGNORECASE
)


def hidden_variables(env: Mapping[str, str], flags: Sequence[str]) -> dict[str, str]:
    """The variables whose values are not shown: all but those that the server is known to read.

    A value that is a part of the server's `flags` was read by the entrypoint.
    """
    parts = {part for flag in flags for part in (flag.partition("=")[2], *re.split(r"[=/,]", flag))}

    def is_shown(name: str, value: str) -> bool:
        is_read = _KNOWN_VARIABLE.fullmatch(name) or (value and value in parts)
        return bool(is_read) and not any(_secrets_in([(name, value)]))

    return {name: value for name, value in env.items() if not is_shown(name, value)}


def find_secrets(env: Mapping[str, str], flags: Sequence[str] = ()) -> list[Pair]:
    """The values that are secret by their name or their form."""
    return list(_secrets_in([*env.items(), *_flag_settings(flags)]))


def possible_secrets(env: Mapping[str, str], flags: Sequence[str] = ()) -> list[Pair]:
    """The values of hidden variables, but for numbers, paths and short words, which any log is full of."""
    return [
        (name, value)
        for name, value in hidden_variables(env, flags).items()
        if not _NUMBER_OR_PATH.fullmatch(value) and (len(value) >= _DISTINCTIVE or not value.isalpha())
    ]


def _looks_secret(name: str, value: str) -> bool:
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    if not words or name == "PWD" or words[-1] in _DESCRIBES_A_SECRET or value.strip().lower() in _TRIVIAL:
        return False
    if words[-1] == "credentials" and re.fullmatch(r"/[\w./-]+", value):  # GOOGLE_APPLICATION_CREDENTIALS
        return False
    return words[-2:] == ["amz", "signature"] or any(_SECRET_WORD.fullmatch(word) for word in words)


def _flag_settings(flags: Sequence[str]) -> Iterator[Pair]:
    for flag, following in pairwise([*flags, "-"]):
        name, equals, value = flag.partition("=")
        if equals:
            yield name, value
        elif flag.startswith("-") and not following.startswith("-"):
            yield flag, following


def _secrets_in(settings: Iterable[Pair]) -> Iterator[Pair]:
    """With those inside a value too: `?token=...`, `Password=...;`, a URL's password."""
    for name, value in settings:
        yield from (pair for pair in [(name, value), *_SETTING.findall(value)] if _looks_secret(*pair))
        for _, password in _URL_PASSWORD.findall(value):
            yield from ((name, password), (name, unquote(password)))


def _forms(value: str) -> set[str]:
    """The ways in which a value, or one line of it, turns up in messages and commands."""
    lines = [line.strip() for line in value.splitlines()]
    parts = {value, *(line for line in lines if len(line) >= _DISTINCTIVE or len(lines) == 1)}
    parts |= set(re.findall(r"^(?:Bearer|Basic) (\S+)$", value))
    forms = set()
    for part in parts:
        escaped = json.dumps(part)[1:-1]
        forms |= {part, escaped, json.dumps(part, ensure_ascii=False)[1:-1], json.dumps(escaped)[1:-1]}
        forms |= {repr(part)[1:-1], repr('"' + part)[2:-1], part.replace("'", "'\"'\"'")}
        forms.add(part.replace("'", "'\\''"))  # as `bash -x` prints it
        forms.add(base64.b64encode(part.encode(errors="replace")).decode())
        forms.add(quote(part, safe="", errors="replace"))
    return forms | {" ".join(form.split()) for form in forms}


def _parts(value: str) -> set[str]:
    """What a program may print of a secret file: a line, or the value of one of its settings."""
    assigned = ("".join(groups) for groups in _ASSIGNED.findall(value))
    return {part.strip() for part in (*value.splitlines(), *assigned) if re.search(r"\w", part)}


def strict_masker(env: Mapping[str, str], flags: Sequence[str], declared: Sequence[Pair] = ()) -> "Masker":
    """For text that may quote a program: it masks what may be secret, and each part of what is `declared`."""
    parts = [(name, part) for name, value in declared for part in _parts(value)]
    return Masker(
        [*find_secrets(env, flags), *possible_secrets(env, flags), *declared, *parts],
        words=[part for _, part in parts if len(part) < _SHORTEST],
    )


class Masker:
    """Masks these values, and whatever else in a text has the form of a secret."""

    def __init__(self, secrets: Sequence[Pair], words: Sequence[str] = ()) -> None:
        """`words` are masked however short they are, unless they are part of a longer word or number."""
        self._words = [
            re.compile(rf"(?<![A-Za-z0-9])(?<!\d[.:-]){re.escape(word)}(?![A-Za-z0-9]|[.:-]\d)")
            for word in set(words)
        ]
        self._short = {(name, value) for name, value in secrets if 0 < len(value) < _SHORTEST}
        forms = {form for _, value in secrets if len(value) >= _SHORTEST for form in _forms(value)}
        self._forms = sorted((form for form in forms if len(form) >= _SHORTEST), key=len, reverse=True)

    def __call__(self, text: str, name: str = "") -> str:
        """`name` is the key under which the text is stored, if any."""
        if (name, text) in self._short:
            return MASK
        for form in self._forms:
            if len(form) >= _DISTINCTIVE:
                text = _mask_beginnings(text.replace(form, MASK), form)
            elif form in text:
                text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(form)}(?![A-Za-z0-9])", MASK, text)
        for key, value in self._short:
            text = re.sub(rf"({re.escape(key)}[= ]['\"]?){re.escape(value)}(?!\w)", rf"\1{MASK}", text)
        for word in self._words:
            text = word.sub(MASK, text)
        text = _IN_TEXT.sub(lambda m: m[1] + m[2] + MASK if _looks_secret(m[1], m[3]) else m[0], text)
        for pattern in (_URL_PASSWORD, _URL_TOKEN, _CREDENTIALS):
            text = pattern.sub(rf"\1{MASK}", text)
        return text


def _mask_beginnings(text: str, secret: str) -> str:
    """Mask the secret where a message was cut short in the middle of it."""
    start = text.find(secret[:_SHORTEST])
    while start >= 0:
        end = text.find("...", start + _SHORTEST)
        if end < 0 and len(text) - start >= _DISTINCTIVE:
            end = len(text)
        if end >= 0 and secret.startswith(text[start:end]):
            text = text[:start] + MASK + text[end:]
        start = text.find(secret[:_SHORTEST], start + 1)
    return text
