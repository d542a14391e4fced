"""Faceline names the people in image archives."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from faceline.client import Client
    from faceline.services.submission import JobOptions
    from faceline.settings import Settings

__all__ = ["Client", "JobOptions", "Settings"]

# ONNX Runtime reads this once, on import; `disable_telemetry_events()` does not stop its uploads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def __getattr__(name: str) -> Any:
    """Imported on use, so that the pure packages and `faceline --help` do not pay for the client."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("faceline.client"), name)
