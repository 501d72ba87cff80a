"""Cases and their summary, as one self-contained HTML page and as a list for a spreadsheet."""

from eddywatch.consumers.report.report import Report

__all__ = ["Report"]
