"""Validate a SavedModel against a TF Serving deployment."""

from validator.api import format_report, validate
from validator.core.errors import UsageError
from validator.core.findings import Finding, Status
from validator.core.report import Comparison, Report, Verdict
from validator.core.version import __version__

__all__ = [
    "Comparison",
    "Finding",
    "Report",
    "Status",
    "UsageError",
    "Verdict",
    "__version__",
    "format_report",
    "validate",
]
