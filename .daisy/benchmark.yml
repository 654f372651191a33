# The project measures itself. "python -m runner" finds the checkout's code before any installed copy.
on:
  push:
    branches: [main]
  pull_request:
    types: [opened, reopened, synchronize, ready_for_review]
parameters:
  timeout: 10
steps:
  build: |
    python -c "import onnx; from runner.models.onnx.architectures import squeezenet; onnx.save(squeezenet(), 'squeezenet.onnx')"
    python -m compileall -q runner
  run:
    help:
      command: python -m runner --help > /dev/null
      measurements: 10
    check:
      command: python -m runner check
      measurements: 5
    profile:
      command: python -m runner profile squeezenet.onnx --measurements 1
      measurements: 3
    squeezenet:
      model: squeezenet.onnx
      measurements: 3
