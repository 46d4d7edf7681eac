"""What a deployment sets, in flags, in the files that they name and in variables, with each one's row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from validator.core.report import Source
from validator.serving import configs
from validator.serving.flag_table import Kind, Outcome, Row, Rule, rows, rows_of
from validator.serving.flags import Argument, CommandLine


@dataclass(frozen=True)
class Setting:
    row: Row
    text: str  # as reports show it
    value: str
    source: Source
    argument: Argument | None = None  # the flag itself, or the one that names the field's file


@dataclass(frozen=True)
class Settings:
    line: CommandLine
    texts: Mapping[str, str]  # flag -> the content of its file
    env: Mapping[str, str] = field(default_factory=dict)
    users_env: Mapping[str, str] = field(default_factory=dict)  # the part that is not the image's
    circumstances: Mapping[str, str] = field(default_factory=dict)  # the other names that rules use

    def __iter__(self) -> Iterator[Setting]:
        """Of a repeated flag, only the last."""
        for argument in self.line.arguments:
            row = rows().get(argument.name or "")
            if row and not argument.mistake and self.line.last(row.name) is argument:
                yield Setting(row, argument.text, argument.value or "", argument.source, argument)
        for row in rows_of(Kind.FIELD):
            if (flag := self._file_flag(row)) and (value := self.value(row.name)):
                yield Setting(row, f"{row.name.partition('.')[2]}: {value}", value, flag.source, flag)
        for row in rows_of(Kind.VARIABLE):
            if value := self.env.get(row.name):
                source = Source.USER if row.name in self.users_env else Source.IMAGE
                yield Setting(row, f"{row.name}={value}", value, source)

    def value(self, name: str) -> str | None:
        """What the server acts on. None if that is not known."""
        row = rows().get(name)
        if row is None:
            return self.circumstances.get(name)
        if row.kind is Kind.FLAG:
            return self.line.text(name)
        if row.kind is Kind.VARIABLE:
            return self.env.get(name, "")
        flag = self._file_flag(row)
        return configs.field_in(self.texts[flag.name or ""], name.partition(".")[2]) if flag else None

    def rule_for(self, setting: Setting) -> Rule | None:
        return setting.row.rule_for(setting.value, self.value)

    @property
    def break_the_server(self) -> bool:
        return any(rule.kind is Outcome.BREAKS for rule in map(self.rule_for, self) if rule)

    def _file_flag(self, row: Row) -> Argument | None:
        """The flag whose file the server reads this field from, if we have read that file too."""
        kind = row.name.partition(".")[0]
        flags = (flag for flag in self.texts if kind in rows()[flag].holds and self.line.text(flag))
        return self.line.last(next(flags, ""))
