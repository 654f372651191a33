import hashlib
import os
import shutil
import time

import pytest

from runner.probe.host import file_cache
from runner.probe.protocol import RefusalError


@pytest.fixture
def files(tmp_path):
    (tmp_path / "shelf").mkdir()
    for name, content in (("empty", b""), ("lines", b"a\nb\n"), ("long", bytes(range(256)))):
        (tmp_path / name).write_bytes(content)
    return {file_cache.digest(tmp_path / name): tmp_path / name for name in ("empty", "lines", "long")}


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_files_arrive_however_the_stream_is_cut(tmp_path, files, size):
    stream = b"".join(file_cache.pack(files.items()))
    file_cache.unpack(tmp_path / "shelf", (stream[at : at + size] for at in range(0, len(stream), size)))
    assert {f.name: f.read_bytes() for f in (tmp_path / "shelf").iterdir()} == {
        n: f.read_bytes() for n, f in files.items()
    }


@pytest.mark.parametrize("spoil", [lambda stream: stream[:-1], lambda stream: stream[:-1] + b"?"])
def test_a_file_that_is_short_or_wrong_is_not_kept(tmp_path, files, spoil):
    with pytest.raises(RefusalError):
        file_cache.unpack(tmp_path / "shelf", iter([spoil(b"".join(file_cache.pack(files.items())))]))
    assert sorted(os.listdir(tmp_path / "shelf")) == sorted(list(files)[:2])


def test_old_files_make_room_but_never_those_of_this_job_or_of_others(tmp_path):
    (folder := tmp_path / "shelf").mkdir()
    stale, recent, short, new = (letter * 64 for letter in "abde")
    wanted = hashlib.sha256(b"abc").hexdigest()
    for name, days in ((stale, 40), (recent, 1), (wanted, 40), (short, 0), ("thesis.pdf", 400)):
        (folder / name).write_text("abc")
        os.utime(folder / name, (0, time.time() - days * 86400))
    assert file_cache.lacking(folder, {wanted: 3, short: 4, new: 1}, time.time()) == [short, new]
    assert sorted(os.listdir(folder)) == sorted([recent, wanted, short, "thesis.pdf"])
    with pytest.raises(RefusalError, match="Make room there"):
        file_cache.lacking(folder, {new: 2 * shutil.disk_usage(folder).total}, time.time() - 60)
    assert sorted(os.listdir(folder)) == [wanted, short, "thesis.pdf"]
