"""Blastwatch on the station: directory → photo → lesions → tracks → alerts, report, page.

>>> import edge
>>> edge.scan("leaf.jpg").lesions
"""

import importlib
import os
from typing import TYPE_CHECKING

# ONNX Runtime reads this when it loads, so it must be set before any module here imports it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from edge.api import Scanner, scan
    from edge.domain.scan_result import MeasuredLesion, ScanResult
    from edge.system.errors import UserError

__all__ = ["MeasuredLesion", "ScanResult", "Scanner", "UserError", "scan"]

_MODULE_BY_EXPORT = {
    "MeasuredLesion": "edge.domain.scan_result",
    "ScanResult": "edge.domain.scan_result",
    "Scanner": "edge.api",
    "UserError": "edge.system.errors",
    "scan": "edge.api",
}


def __getattr__(name: str) -> object:
    """Import the API member `name` on first use, so that a command that scans nothing does not wait for NumPy."""
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module 'edge' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_BY_EXPORT[name]), name)
