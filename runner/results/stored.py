"""A result as it is written to disk. It names its storage by the hash of the listing, which is kept apart."""

import hashlib

from msgspec.structs import asdict

from runner.results.model import StoredFile
from runner.results.record import STORED_FORMAT, to_json
from runner.results.run import JobResult


def listing_hash(files: list[StoredFile]) -> str:
    return hashlib.sha256(to_json(files)).hexdigest()


def stored_json(result: JobResult) -> bytes:
    fields = asdict(result) | {"format": STORED_FORMAT}
    if result.data:
        fields["storage"] = listing_hash(result.data)
    if fields["storage"]:
        del fields["data"]
    return to_json(fields)
