"""The first workflow of a repository."""

import json
import re
from pathlib import PurePosixPath

_TEMPLATE = """\
# Check this file with "daisy check", and try it with "daisy run".
on:
  push:
    branches: [{branch}]
  pull_request:
    types: [opened, reopened, synchronize, ready_for_review]
parameters:
  timeout: 20  # minutes
steps:
  build:  # a shell script that runs first
  run:
{benchmarks}\
    # A model that is too large for git goes into the repository's storage ("daisy storage put"):
    # large:
    #   model: /data/large.onnx
"""
_NO_MODELS = """\
    example:  # replace this with a command of your own
      command: python3 -c "sum(range(5_000_000))"
      measurements: 5
"""


def starter_workflow(models: list[str], branch: str) -> str:
    """Return a workflow with a benchmark for each model path, or with an example command if there is none."""
    stems = [PurePosixPath(path).stem for path in models]
    entries = [
        f"    {_scalar(stem if stems.count(stem) == 1 else path)}:\n      model: {_scalar(path)}\n"
        for stem, path in zip(stems, models, strict=True)
    ]
    pattern = re.sub(r"([?+!])", r"\\\1", branch)
    return _TEMPLATE.format(branch=_scalar(pattern), benchmarks="".join(entries) or _NO_MODELS)


def _scalar(text: str) -> str:
    plain = re.fullmatch(r"\w[\w./-]*", text) and text.lower() != "null"
    return text if plain else json.dumps(text, ensure_ascii=False)
