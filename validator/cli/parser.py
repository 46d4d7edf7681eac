"""The command line."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from validator.core import values
from validator.core.errors import UsageError
from validator.core.text import nearest
from validator.core.version import __version__
from validator.settings import table
from validator.settings.setting import Setting
from validator.settings.table import FLAGS, HOW, PROBES, REPORTS, VERDICT

PROGRAM = "validate-serving"
MAIN = "validate"

_EXIT_CODES = "exit codes: 0 pass, 1 fail, 2 misuse, 3 unverified"


@dataclass(frozen=True)
class Command:
    usage: str
    summary: str
    options: Sequence[Setting]

    @property
    def takes_flags(self) -> bool:
        return FLAGS in self.options


def _named(*names: str) -> list[Setting]:
    return [table.SETTINGS[name] for name in names]


_SPEC = (*_named("image", "model", "env"), *table.DEFINITION, FLAGS)
_PLATFORM = _named("platform", "gpu-model", "simulate-gpu")
_SERVER = (
    *_named("image", "deployment", "service", "server-binary"),
    *_PLATFORM,
    *HOW,
    *table.START,
    *table.KUBERNETES,
    FLAGS,
)


COMMANDS = {
    MAIN: Command(
        "--model PATH [--image REF] [options] [-- SERVER FLAGS...]",
        "Will this SavedModel serve correctly in this image, with these flags? If not, why, "
        "and what fixes it?",
        (*table.VALIDATION, *REPORTS),
    ),
    "inspect": Command(
        "inspect (--model PATH | --image REF [options] [-- SERVER FLAGS...])",
        "what a model needs, or what an image offers",
        (*_SERVER, *_named("model", "signature", "strict", "allow-unverified", "select", "ignore"), *REPORTS),
    ),
    "explain": Command("explain [LOG | -]", "the cause and fix for a server log or an error reply", REPORTS),
    "render": Command(
        "render --image BASE [--format docker|singularity] [options] [-- SERVER FLAGS...]",
        "print a Dockerfile or a Singularity definition",
        (*_SPEC, *_named("json")),
    ),
    "build": Command(
        "build --image BASE (--tag NAME | --output FILE.sif) [options] [-- SERVER FLAGS...]",
        "build a serving image, and validate it",
        (*_SPEC, *table.DESTINATION, *_PLATFORM, *HOW, *PROBES, *VERDICT, *REPORTS),
    ),
    "backends": Command(
        "backends [--image REF | --python PATH] [options]",
        "the XLA backends of an export or client environment",
        (*_named("image", "python", "verify-fix", "strict"), *HOW, *REPORTS),
    ),
}


class _Parser(argparse.ArgumentParser):
    def print_help(self, file: Any = None) -> None:
        print(self.format_help(), end="", file=file)  # argparse's own ignores a failure to write

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[:1].upper()}{message[1:]}.", f"See {self.prog} --help.")


def parse(arguments: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command's name, and the options that were given, with the server's flags under `flags`."""
    words = list(arguments)
    name = words.pop(0) if words and words[0] in COMMANDS else MAIN
    command = COMMANDS[name]
    given = {}
    if command.takes_flags and "--" in words:
        split = words.index("--")
        words, given["flags"] = words[:split], words[split + 1 :]
    parser = _parser(name, command)
    namespace, unknown = parser.parse_known_args(words)
    if unknown and "header" in vars(namespace) and not unknown[0].startswith("-"):  # it may be the token
        raise UsageError("There is an unexpected argument.", "Put each --header in quotes: 'NAME: VALUE'.")
    if unknown:
        raise _unknown(unknown[0], command, parser.prog)
    return name, vars(namespace) | given


def _parser(name: str, command: Command) -> _Parser:
    others = [f"  {other:<10}{item.summary}" for other, item in COMMANDS.items() if other != MAIN]
    parser = _Parser(
        prog=PROGRAM if name == MAIN else f"{PROGRAM} {name}",
        usage=f"{PROGRAM} {command.usage}",
        description=command.summary[:1].upper() + command.summary[1:],
        epilog="\n".join(["other commands:", *others, "", _EXIT_CODES]) if name == MAIN else _EXIT_CODES,
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, max_help_position=32),
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    if name == MAIN:
        parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
        parser.add_argument(
            "--list-checks", dest="list-checks", action="store_true", help="list every check, and exit"
        )
        parser.add_argument(
            "--config", metavar="FILE", type=values.path, help="settings (default: pyproject.toml)"
        )
    if name == "explain":
        parser.add_argument(
            "log", metavar="LOG", nargs="?", default="-", help="a file, or - for standard input"
        )
    for title, settings in table.GROUPS.items():
        group = parser.add_argument_group(title)  # an empty one is not shown
        for setting in settings:
            if setting in command.options:
                spellings = filter(None, [setting.short, f"--{setting.name}"])
                group.add_argument(*spellings, dest=setting.name, help=setting.help, **_behaviour(setting))
    return parser


def _behaviour(setting: Setting) -> dict[str, Any]:
    if setting.is_switch:
        return {"action": argparse.BooleanOptionalAction}

    def convert(text: str) -> Any:
        try:
            found = setting.read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from error
        return found if setting.collect else found[0]

    return {"metavar": setting.metavar, "type": convert, "action": "extend" if setting.collect else "store"}


def _suggestion(word: str, names: Sequence[str], prefix: str = "") -> str | None:
    """Only for a typing slip, or for the start of exactly one name."""
    longer = [name for name in names if name.startswith(word) and len(word) >= 3]
    swapped = [name for name in names if sorted(name) == sorted(word)]
    likely = swapped or longer
    match = likely[0] if len(likely) == 1 else nearest(word, names, 0.8)
    return f"Did you mean {prefix}{match}?" if match else None


def _unknown(word: str, command: Command, program: str) -> UsageError:
    from validator.serving.releases import flags_of

    option = word.partition("=")[0]
    if not word.startswith("-"):
        hint = _suggestion(word, list(COMMANDS)) or f"A model is given with --model. See {program} --help."
        return UsageError(f"Unexpected argument {word!r}.", hint)
    if option.lstrip("-").replace("-", "_") in flags_of(None) and command.takes_flags:
        word = f"--{option.lstrip('-').replace('-', '_')}{word.removeprefix(option)}"
        return UsageError(f"{option} is a flag of the server.", f"Put it after --, as in: ... -- {word}")
    known = [setting.name for setting in command.options if setting is not FLAGS]
    known += [f"no-{setting.name}" for setting in command.options if setting.is_switch]
    known += ["help", *(("version", "list-checks", "config") if command is COMMANDS[MAIN] else ())]
    hint = _suggestion(option.lstrip("-"), known, "--") or f"See {program} --help."
    return UsageError(f"There is no option {option}.", hint)
