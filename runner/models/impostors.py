"""Files that are often taken for a model by mistake."""

from runner.text import decode

LFS_POINTER = b"version https://git-lfs"
_EXPORT = "Export it to ONNX first."
_PAGES = ("<!doctype", "<html", "<?xml", "<head")
_IMPOSTORS = (
    (LFS_POINTER, "a Git LFS pointer", 'Run "git lfs pull" and upload it again.'),
    (b"PK\x03\x04", "a zip archive or a PyTorch checkpoint", "Unpack it, or export it to ONNX."),
    (b"\x1f\x8b", "a gzip archive", "Unpack it first."),
    ((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"), "a Python pickle", _EXPORT),
    (b"\x89HDF", "an HDF5 (Keras) file", _EXPORT),
)


def impostor(start: bytes) -> str | None:
    """Say what a file with these first bytes is and what to do, or return None if it is none of these."""
    if decode(start, errors="replace").lstrip().lower().startswith(_PAGES):
        return "is an HTML page, not a model. Download the raw file, not the page about it."
    for signs, what, remedy in _IMPOSTORS:
        if start.startswith(signs):
            return f"is {what}, not a model. {remedy}"
    return None
