import numpy as np
import pytest

from runner.errors import InputError
from runner.models.closeness import compare
from runner.models.labels import as_classes, read_labels
from runner.results.correctness import EXACT, NO_MATCH

FILES = ["set/a 1.png", "set/b.png", "set/c.png"]


def classes(file, files=None):
    return as_classes(read_labels(str(file), file.name, files, 3), 3, file.name, "y")[0]


@pytest.mark.parametrize(
    "text",
    [
        "2\n0\n1\n\n",
        "2,0,1",
        "2 0 1\n",
        "[2, 0, 1]",
        "label\r\n2\r\n0\r\n1\r\n",
        "digit\n2\n0\n1",
        "0\n2\n0\n1\n",
        "# made by savetxt\n2.000000000000000000e+00\n0.000000000000000000e+00\n1.000000000000000000e+00\n",
        ",0\n0,2\n1,0\n2,1\n",
        "Label,pixel\n2,9\n0,9\n1,9\n",
        '"id";"class"\n"1";"2"\n"2";"0"\n"3";"1"\n;\n',
        "0 0 1\n1 0 0\n0 1 0\n",
        "image,class,class_id\nx,ant,2\ny,bee,0\nz,cow,1",
        "sep=;\n;label;\n;2;\n;0;\n;1;",
        "y_true,y_pred\n2,1\n0,1\n1,1",
        "sea lion\ncat\ndog\n",
        "x.jpg 2\ny.jpg 0\nz.jpg 1\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_is_read_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "y.csv").write_bytes(text.encode(encoding))
    assert classes(tmp_path / "y.csv") == [2, 0, 1]


@pytest.mark.parametrize(
    "text",
    ["unused.png 1\nc.JPEG 1\na 1.png 2\nb.png 0", "id,label\nb,0\nc,1\na 1,2", "0\tb.png\n1\tc.png\n2\t.\\a 1.png"],
)
def test_lines_that_name_files_are_matched_by_name(tmp_path, text):
    (tmp_path / "y.txt").write_text(text)
    assert classes(tmp_path / "y.txt", FILES) == [2, 0, 1]


@pytest.mark.parametrize(
    "array", [[2.0, 0, 1], [[2], [0], [1]], np.eye(3)[[2, 0, 1]], ["2", "0", "1"], [b"z", b"a", b"b"]]
)
def test_arrays_are_read_in_any_usual_form(tmp_path, array):
    np.save(tmp_path / "y.npy", array)
    assert classes(tmp_path / "y.npy") == [2, 0, 1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "holds no labels"),
        ("cat\ndog\ncat", "names 2 classes .* has 3"),
        ("file,digit,fold\nb.png,1,0\nc.png,1,0\na 1.png,2,0", "has 3 columns"),
        ("id,label\n1,0\n2,\n3,1", "row 2 has no label"),
        ("label\n", "a heading and no labels"),
        ("0\nn/a\n1", 'row 2 has "n/a"'),
        ("0.5\n1\n2", "label 0.5"),
        ("-1\n0\n1", "from -1 to 1"),
        ("0,1\n1\n2,2", "has 1 values, and the first 2"),
        ("b.png,0\nc.png,1\nd.png,2", "none for 1 of the 3 inputs, such as set/a 1.png"),
    ],
)
def test_labels_that_could_be_misread_are_refused(tmp_path, text, words):
    (tmp_path / "y.txt").write_text(text)
    with pytest.raises(InputError, match=words):
        classes(tmp_path / "y.txt", FILES)


@pytest.mark.parametrize(
    ("expected", "found", "sqnr"),
    [
        ([3, 4], [3, 4.5], 20),
        ([0, 0], [0, 0], EXACT),
        ([0, 0], [0, 1], NO_MATCH),
        ([1, -np.inf, np.nan], [1, -np.inf, np.nan], EXACT),
        ([1, 2], [1, np.nan], NO_MATCH),
        ([1, 2], [[1, 2]], NO_MATCH),
        ([], [], EXACT),
    ],
)
def test_sqnr_is_the_signal_over_the_error(expected, found, sqnr):
    assert compare("y", np.array(expected, np.float32), np.array(found, np.float32)).sqnr == sqnr


def test_numbered_files_are_matched_by_their_number(tmp_path):
    (tmp_path / "y.csv").write_text("id,label\n1,2\n2,1\n10,0")
    assert classes(tmp_path / "y.csv", ["set/1.png", "set/10.png", "set/2.png"]) == [2, 0, 1]


@pytest.mark.parametrize("text", ["My set,\n,\nid,label\n0,3\n1,10\n", '"3"\n"10"\n'])
def test_a_title_and_quotes_are_no_labels(tmp_path, text):
    (tmp_path / "l").write_text(text)
    assert read_labels(str(tmp_path / "l"), "l.csv", None, 2) == ["3", "10"]
