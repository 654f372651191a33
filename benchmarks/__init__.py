"""The measurements behind docs/figures.md. Each is a ratio to a baseline taken in the same run."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
