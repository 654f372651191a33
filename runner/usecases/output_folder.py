"""The folder that `--output` names. It gets one report, and nothing of the user's in it is lost."""

import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from runner.files import names_below, sha256_of
from runner.report.site import REPORT_FILES, asset_files
from runner.results.run import JobResult
from runner.store.site_copies import SiteFolder, Written, digest_of

MARK = ".daisy-report"
"""It differs from a published site's, whose pages would otherwise count as an earlier report."""
WRITING_SECONDS = 5
"""From a job's end to its report's last file, at most."""


class OutputFolder:
    def __init__(self, folder: Path) -> None:
        """Raise InputError unless a report can be written there, so that no measuring is wasted."""
        self.folder = folder
        self._target = SiteFolder(folder, MARK, "Move it away, or choose another folder for the output.")
        written = self._target.written() if (folder / MARK).exists() else _unmarked_report(folder)
        for name, source in asset_files().items():
            if (digest := digest_of(folder / name)) and digest == digest_of(source):
                written[name] = {digest}
        self._target.reserve(written, [*REPORT_FILES, *asset_files()])

    def receive(self, report: Path, inputs: Iterable[str]) -> None:
        """Replace the earlier report. A file of it stays if it is among the `inputs`, as a quantized model may be."""
        used = {Path(path).resolve() for path in inputs}
        self._target.copy(report, [name for name in self._target.written() if (self.folder / name).resolve() in used])


def _unmarked_report(folder: Path) -> Written:
    """Find the files of a report by version 0.1.0, which left no mark.

    They are those that its page links to and that were last modified as its job ended, and the quantized models, whose
    folders are named after their content.
    """
    try:
        job = msgspec.json.decode((folder / "result.json").read_bytes(), type=JobResult)
        page = (folder / "index.html").read_text(encoding="utf-8")
    except (OSError, msgspec.MsgspecError, UnicodeError):
        return {}
    if not (job.started and job.seconds and page.endswith("Written by daisy-runner 0.1.0</footer>\n</body>\n</html>")):
        return {}
    latest = job.started + job.seconds + WRITING_SECONDS
    linked = [name for name in REPORT_FILES if name == "index.html" or f'href="{name}"' in page]
    names = [name for name in linked if (folder / name).exists() and (folder / name).stat().st_mtime <= latest]
    for name in names_below(folder / "models") or []:
        if (found := re.fullmatch("([0-9a-f]{64})/[^/]+", name)) and found[1] == sha256_of(folder / "models" / name):
            names.append(f"models/{name}")
    written = {name: {digest} for name in names if (digest := digest_of(folder / name))}
    return written | {name: {digest} for name, digest in _ASSETS_OF_0_1_0.items()}


_ASSETS_OF_0_1_0 = {
    "assets/charts.js": "d11dfd2781ac570e29e8c434a3befdec4269de5b",
    "assets/details.js": "03bf5f8cdb1298b2bdb8878bb23d146bbe830b52",
    "assets/figures.js": "4e47fb690f47ef5fe739c52ca20b27ce25046fd5",
    "assets/flame.js": "aad2b7362ee228ddf639682863ed951f36aeca03",
    "assets/history.js": "897b4061534cb6f1e0e3fc0a5e1b238f580d83ec",
    "assets/report.css": "c5670611a82170845e38f06e12473237d37650e6",
    "assets/storage.js": "efd08b4d75f45cf24c8753f1bf00e10a9ed7b82a",
    "assets/table.js": "a1a4b58db2b042e170a73f376e016b1da1ee09d4",
    "assets/tags.js": "e6bcb1eb52ed84e3e39c051a7dfd3a858e8cd2ea",
}
