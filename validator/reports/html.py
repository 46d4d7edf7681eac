"""One page that needs no other file, no script and no network."""

import jinja2
from markupsafe import Markup

from validator.core.report import Comparison, Report
from validator.core.version import __version__
from validator.reports import load, runs, summary, tables, wording
from validator.reports.chart import chart_of
from validator.reports.text import command, plain


def render(result: Report | Comparison) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("validator.reports", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(load=load, runs=runs, summary=summary, tables=tables, wording=wording)
    environment.globals.update(chart_of=chart_of, command=command)
    page = environment.get_template("report.html.jinja")
    return page.render(result=result, is_comparison=isinstance(result, Comparison), version=__version__)


def _printable(value: object) -> object:
    """Applied to everything that the page prints, before it is escaped."""
    return plain(str(value)) if isinstance(value, str) and not isinstance(value, Markup) else value
