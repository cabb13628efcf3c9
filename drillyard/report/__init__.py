"""One self-contained HTML page about runs of Drillyard and of `mlagents-learn`."""

from drillyard.report.api import Report, write_report

__all__ = ["Report", "write_report"]
