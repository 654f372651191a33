"""The small program that runs in a workspace and holds the clock.

It is copied there, with each runtime's `probe*.py`, into a package of another name, so it uses relative imports only.
It needs the standard library, and for models numpy and the runtime, which it imports late: the runner imports its
classes for their types. It must keep working on Python 3.10 and ONNX Runtime 1.15.
"""
