import contextlib
import random
import unicodedata

import numpy as np
import pytest

from runner.errors import InputError
from runner.models.data.classes import ClassNames, as_classes, read_classes
from runner.models.data.labels import from_folders, read_labels

FILES = ["set/a 1.png", "set/b.png", "set/c.png"]


def classes(file, files=None):
    return as_classes(read_labels(str(file), file.name, files, 3), 3, file.name, "y")[0]


@pytest.fixture
def read(tmp_path):
    def read(text, files=None, count=3, names=(), encoding="utf-8"):
        (tmp_path / "l").write_bytes(text.encode(encoding))
        return read_labels(str(tmp_path / "l"), "l.csv", files, len(files) if files else count, names)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "2\n0\n1\n\n",
        "2,0,1",
        "2 0 1\n",
        "[2, 0, 1]",
        "label\r\n2\r\n0\r\n1\r\n",
        "digit\n2\n0\n1",
        "0,2\n1,0\n2,1",
        "id,label\n2,1\n0,2\n1,0",
        "Labels\nYear;2024\n\nid;label\n1;2\n;\n2;0\n3;1",
        "Test set, 2024\n\nanimal\nsea lion\ncat\ndog",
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
    [
        "c.JPEG 1\na 1.png 2\nb.png 0",
        "id,label\nb,0\nc,1\na 1,2",
        "0\tb.png\n1\tc.png\n2\t.\\a 1.png",
        "Bild|Klasse\nC|1\nD:\\x\\A 1.PNG|2\nB|0",
        "file,species_id\nb,0\nc,1\na 1,2\nb,0",
        "id,path,label\n1,c.png,1\n2,b.png,0\n3,a 1.png,2",
    ],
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
        ("file,digit,fold\nb.png,1,0\nc.png,1,0\na 1.png,2,0", "which of its 3 columns"),
        ("id,label\n1,0\n2,\n3,1", "y.txt:3: it has no label"),
        ("label\n", "holds no labels"),
        ("0\nn/a\n1", 'y.txt:2: "n/a" is not a number'),
        ("0.5\n1\n2", "label 0.5"),
        ("-1\n0\n1", "from -1 to 1"),
        ("0,1\n1\n2,2", "y.txt:2: it has no label"),
        ("b.png,0\nc.png,1\nd.png,2", 'y.txt:3: "d.png" is no sample'),
        ("id\n2\n0\n1", "names or ids, and no labels"),
        ("b.png\nc.png\na 1.png", "names or ids, and no labels"),
        ("b.png,0\nc.png,1", "no label for set/a 1.png"),
        ("x.png,0\ny.png,1\nz.png,2", '"x.png" is no sample'),
        ("name,label\nx,ant\nb,bee\nc,cow\na 1,ant", 'y.txt:2: "x" is no sample'),
        ("b,0\nc,1\na 1,2\nB.png,1", "y.txt:4: .* label 1 here, and 0 on line 1"),
        ("id,label\n9,0\n8,1\n7,2", '"9" is no sample'),
        ("y_true,y_pred\n0,2\n1,0\n2,1", 'column "y_pred" .* may name the samples'),
        ("b,0\nc,1,5\na 1,2", "y.txt:2: it has 3 values"),
    ],
)
def test_labels_that_could_be_misread_are_refused(tmp_path, text, words):
    (tmp_path / "y.txt").write_text(text)
    with pytest.raises(InputError, match=words):
        classes(tmp_path / "y.txt", FILES)


def test_numbered_files_are_matched_by_their_number(tmp_path):
    (tmp_path / "y.csv").write_text("id,label\n1,2\n2,1\n10,0")
    assert classes(tmp_path / "y.csv", ["set/1.png", "set/10.png", "set/2.png"]) == [2, 0, 1]


@pytest.mark.parametrize("text", ["My set,\n,\nid,label\n0,3\n1,10\n", '"3"\n"10"\n'])
def test_a_title_and_quotes_are_no_labels(tmp_path, text):
    (tmp_path / "l").write_text(text)
    assert read_labels(str(tmp_path / "l"), "l.csv", None, 2) == ["3", "10"]


@pytest.mark.parametrize(
    "files", [["i1.png", "i10.png", "i2.png"], ["B.png", "a.png", "c.png"], ["a-b/x.png", "a/y.png", "a/z.png"]]
)
def test_an_order_with_two_readings_is_refused(read, files):
    with pytest.raises(InputError, match="depends on how names are sorted"):
        read("2\n0\n1", files)


@pytest.mark.parametrize("heading", ["id,label\n", "photo_id,class\n", "Nr,Ziffer\n", ""])
def test_an_id_is_the_number_that_tells_the_files_apart(read, heading):
    assert read(f"{heading}1,7\n2,7\n3,5", ["a_03_224.png", "b_01_224.png", "c_02_224.png"]) == ["5", "7", "7"]


PHOTOS = [f"set/img{number}.png" for number in (100, 107, 114, 121)]


@pytest.mark.parametrize(
    "text",
    [
        "No,photo,label\n1,114,7\n2,100,5\n3,121,5\n4,107,6",
        "label,photo\n7,114\n5,100\n5,121\n6,107",
        ",file,label\n2,img114,7\n0,img100,5\n3,img121,5\n1,img107,6",
        ",label\n114,7\n100,5\n121,5\n107,6",
        "file,path,label\nimg114,a/img114.png,7\nimg100,a/img100.png,5\nimg121,a/img121.png,5\nimg107,lost,6",
        "label,photo\n5,s1\n6,s2\n7,s3\n5,s4",
        "label,fold,weight\n5,1,0.9\n6,0,0.2\n7,1,0.5\n5,0,0.1",
        "Test set,2024\nfile,digit\nimg114,7\nimg100,5\nimg121,5\nimg107,6",
        "Test set,2024\nid,digit\n114,7\n100,5\n121,5\n107,6",
        "Test set 2024\nimg114.png 7\nimg100.png 5\nimg121.png 5\nimg107.png 6",
        "MNIST test set 2024\n\n5\n6\n7\n5",
        "2024 MNIST labels\ndigit\n5\n6\n7\n5",
    ],
)
def test_other_columns_and_titles_change_no_label(read, text):
    assert read(text, PHOTOS) == ["5", "6", "7", "5"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("label,photo\n7,114\n5,101\n5,121\n6,107", ':3: "101" is no sample'),
        ("label,photo\n7,114\n5,114\n5,121\n6,107", ':3: "114" has the label 5 here'),
        ("label,url\n" + "".join(f"5,http://a/img{n}.png?raw=1\n" for n in (114, 100, 121, 107)), 'column "url"'),
        ("No,photo,label\n1,IMG_114,7\n2,IMG_100,5\n3,IMG_121,5\n4,IMG_107,6", 'column "photo"'),
        ("a,b,label\nimg114,img100,7\nimg100,img114,5\nimg121,img121,5\nimg107,img107,6", "which of its 3 columns"),
        ("file,digit_id,fold\nimg114,7,0\nimg100,5,1\nimg121,5,0\nimg107,6,1", "which of its 3 columns"),
        ("file,x,y,digit\nimg114,1,2,7\nimg100,1,3,5\nimg121,2,2,5\nimg107,2,3,6", "which of its 4 columns"),
        ("img999.png,1\nimg114,7\nimg100,5\nimg121,5\nimg107,6", ':1: "img999.png" is no sample'),
    ],
)
def test_rows_that_may_name_their_samples_never_go_by_order(read, text, words):
    with pytest.raises(InputError, match=words):
        read(text, PHOTOS)


@pytest.mark.parametrize("files", [None, ["0.png", "1.png", "2.png"]])
def test_a_shuffled_index_is_ids_only_under_that_heading(read, files):
    assert read("id,label\n2,7\n0,5\n1,6", files) == read(",label\n0,5\n1,6\n2,7", files) == ["5", "6", "7"]
    with pytest.raises(InputError, match=r'column 1 .* the heading "id"'):
        read(",label\n2,7\n0,5\n1,6", files)


def test_the_arrays_of_an_archive_are_columns_unless_it_holds_the_samples(tmp_path):
    def read(files=None, inputs="x.npy", **more):
        np.savez(tmp_path / "l.npz", labels=[7, 5, 6], logits=np.ones((3, 9)), **more)
        return "".join(read_labels(str(tmp_path / "l.npz"), "l.npz", files, 3, inputs=inputs))

    assert read(id=[2, 0, 1]) == read(FILES, fnames=["c.png", "a 1.png", "b.png"]) == "567"
    assert read(fold=[1, 0, 1]) == read(inputs="./l.npz", id=[2, 0, 1]) == "756"
    with pytest.raises(InputError, match='column "origin"'):
        read(origin=[2, 0, 1])


def test_of_a_name_and_a_number_the_name_counts_if_classes_lists_it(read):
    text = "category_id,category\n7,cat\n3,dog\n7,cat"
    assert (read(text), read(text, names=["cat", "dog"])) == (["7", "3", "7"], ["cat", "dog", "cat"])


@pytest.mark.parametrize(
    ("text", "labels", "expected"),
    [
        ("1 ant\n2 bee\n3 cow", "21", [1, 0]),
        ("3. cow\n1. ant\n2. bee", "31", [2, 0]),
        ("0 ant\n1 bee\n2 cow", "21", [2, 1]),
        ("1 ant\n2 bee\n5 cow", "52", [2, 1]),
        ("0 7\n1 8\n2 9", "97", [2, 0]),
        ("1 ant\n2 bee\n3 cow", "01", "label 0, and no line of c.txt has that number"),
        ("0 1\n1 2\n2 3", "12", "both a line's number and another line's name"),
    ],
)
def test_a_label_means_the_line_with_its_number(tmp_path, text, labels, expected):
    (tmp_path / "c").write_text(text)
    given = read_classes(str(tmp_path / "c"), "c.txt")
    with pytest.raises(InputError, match=expected) if isinstance(expected, str) else contextlib.nullcontext():
        assert as_classes([*labels], 3, "l.csv", "y", given)[0] == expected


def test_a_name_that_two_files_have_needs_its_folder(read):
    files = ["set/cat/1.png", "set/dog/1.png"]
    assert read("dog/1.png,0\ncat/1.png,1", files) == ["1", "0"]
    with pytest.raises(InputError, match=r"may be set/cat/1\.png"):
        read("1.png,0\n1.png,1", files)


def test_names_in_no_order_are_refused_for_an_array(read):
    with pytest.raises(InputError, match="those of an array have no names"):
        read("z.png,0\nx.png,1\ny.png,2")


def test_a_spare_row_that_could_be_a_label_is_not_dropped_as_a_heading(read):
    assert read("0\n2\n0\n1") == ["0", "2", "0", "1"]
    assert read("ant\nbee\ncow\ndog", names=["ant", "bee", "cow", "dog"]) == ["ant", "bee", "cow", "dog"]


def test_a_class_may_have_a_name_like_a_heading_or_like_two_columns(read):
    names = ["sea lion", "lion", "file", "size 2"]
    assert read("\n".join(names), count=4, names=names) == names
    assert read("file,label\nb,file\nc,lion\na 1,size 2", FILES, names=names) == ["size 2", "file", "lion"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-32"])
def test_another_encoding_is_refused_and_never_guessed(read, encoding):
    with pytest.raises(InputError, match="is not UTF-8 or UTF-16 text"):
        read("café\nthé\neau\n", encoding=encoding)


@pytest.mark.parametrize(
    "labels", [["class1", "class10", "class2"], ["Zebra", "ant", "bee"], ["\uff11", "\uff11\uff10", "\uff12"]]
)
def test_classes_settles_names_whose_order_has_two_readings(labels):
    with pytest.raises(InputError, match=r"depends on how names are sorted.*--classes"):
        as_classes(labels, 3, "l.csv", "y")
    given = ClassNames("c.txt", ["other", labels[2].upper(), labels[0], labels[1]])
    assert as_classes(labels, 4, "l.csv", "y", given) == ([2, 3, 1], given.names)


@pytest.mark.parametrize(("names", "numbers"), [(["1", "2", "3"], [1, 0]), (["a", "b", "c"], [2, 1])])
def test_numbers_are_names_only_if_classes_lists_them(names, numbers):
    assert as_classes(["2", "1"], 3, "l.csv", "y", ClassNames("c.txt", names))[0] == numbers


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["cat", "dog"], "names 2 classes, .* has 3"),
        (["cats", "dog", "eel"], 'does not name; did you mean "cats"'),
        (["cat", "dog", "cat"], "names more than once"),
    ],
)
def test_classes_that_do_not_fit_are_refused(names, words):
    with pytest.raises(InputError, match=words):
        as_classes(["cat", "dog"], 3, "l.csv", "y", ClassNames("c.txt", names))


@pytest.mark.parametrize(
    "text",
    [
        "sea lion\r\ncat\r\n\r\n",
        "My model\n\nclass\nsea lion\ncat",
        "id,name\n1,cat\n0,sea lion",
        "1: sea lion\n2: cat",
        '[\n "sea lion",\n "cat"\n]\n',
    ],
)
def test_classes_are_read_as_people_save_them(tmp_path, text):
    (tmp_path / "c").write_bytes(text.encode("utf-16"))
    assert read_classes(str(tmp_path / "c"), "c.txt").names == ["sea lion", "cat"]


def test_a_class_is_the_first_folder_that_the_samples_do_not_share():
    assert from_folders(["set/val/cat/images/1.png", "set/val/dog/images/1.png"], "set") == ["cat", "dog"]
    with pytest.raises(InputError, match="outer folders or the inner ones"):
        from_folders([f"set/{part}/{name}/1.png" for part in ("test", "train") for name in ("cat", "dog")], "set")
    with pytest.raises(InputError, match="not in a class's folder"):
        from_folders(["set/1.png", "set/cat/2.png"], "set")


def a_set(chance):
    """Return the files, each one's label, and rows that name them in any order and spelling."""
    stem = chance.choice(["img{}", "Café {:03}", "IMG_{}_224", "{}"])
    numbers = chance.sample(range(200), chance.randint(4, 25))
    files = sorted((f"set/{stem.format(number)}.png", number) for number in numbers)
    spell = chance.choice(
        [
            lambda file, _: file.upper(),
            lambda file, _: unicodedata.normalize("NFD", file[4:-4]),
            lambda file, _: "C:\\data\\" + file[4:-4] + ".JPEG",
            lambda _, number: str(number),
        ]
    )
    labels = chance.choices(chance.choice(["012", ["cat", "sea lion", "émeu"]]), k=len(files))
    rows = [[spell(*file), label] for file, label in zip(files, labels, strict=True)]
    return [file for file, _ in files], labels, chance.sample(rows, len(rows))


def saved(chance, rows, headings=("id", "Label")):
    between, quote, step = chance.choice([",", ";", "\t", ", "]), chance.choice(["", '"']), chance.choice([1, -1])
    lines = [between.join(f"{quote}{cell}{quote}" for cell in row[::step]) for row in [headings, *rows]]
    for _ in range(chance.randrange(3)):
        lines.insert(chance.randint(0, len(lines)), chance.choice(["", between]))
    title = chance.sample(["Validation set", "Labels", f"Exported{between}2024", "# by a script", "Run 3", ""], 2)
    return chance.choice(["\n", "\r\n", "\r"]).join([*title[: chance.randrange(3)], *lines, ""])


@pytest.mark.parametrize("seed", range(3))
def test_any_way_to_save_a_set_gives_its_labels(read, seed):
    chance = random.Random(seed)
    for _ in range(200):
        files, labels, rows = a_set(chance)
        encoding = chance.choice(["utf-8", "utf-8-sig", "utf-16"])
        assert read(text := saved(chance, rows), files, encoding=encoding) == labels, text
        text = saved(chance, [[label] for label in labels], ["Label"])
        assert read(text, count=len(labels), encoding=encoding) == labels, text


@pytest.mark.parametrize("seed", range(3))
def test_a_row_that_is_missing_spare_or_contradicted_is_always_refused(read, seed):
    chance = random.Random(seed)
    for _ in range(200):
        files, _, (first, *rows) = a_set(chance)
        other = "9" if first[1].isdigit() else "yak"
        rows += chance.choice([[], [["999", first[1]]], [first, ["nobody", first[1]]], [first, [first[0], other]]])
        with pytest.raises(InputError):
            read(saved(chance, chance.sample(rows, len(rows))), files)


@pytest.mark.parametrize("seed", range(3))
def test_garbage_gives_labels_or_our_own_error(read, seed):
    chance, results = random.Random(seed), 0
    pieces = [
        "0",
        "1",
        "2",
        "\n",
        "\n",
        "\n",
        ",",
        ";",
        " ",
        '"',
        "#",
        "[",
        "]",
        "b.png",
        "c",
        "id",
        "label",
        "²",
        "1e99",
    ]
    for _ in range(500):
        with contextlib.suppress(InputError):
            labels = read("".join(chance.choices(pieces, k=chance.randrange(14))), chance.choice([None, FILES]))
            results += len(as_classes(labels, 3, "l.csv", "y")[0]) == len(labels)
    assert results
