"""A run's results as one self-contained HTML page."""

from eddywatch.consumers.report.page import Report

__all__ = ["Report"]
