"""Tables as spreadsheets, pandas and instruments save them."""

import numpy as np
import pytest

from pycsgan.files import read_hadamard, read_measurements, tables
from pycsgan.operators import hadamard

M = 9
Y = np.round(np.random.default_rng(0).normal(0, 2000, (11, M)), 2)
NAMES = [f"y{k}" for k in range(M)]


def table(values=Y, separator=",", form="{:.2f}", before=lambda k: [], header=None):
    rows = [[*before(k), *map(form.format, row)] for k, row in enumerate(values)]
    return "".join(separator.join(row) + "\n" for row in ([header] if header else []) + rows)


def german(text):
    return text.translate(str.maketrans(",.", ".,"))


@pytest.fixture
def read(tmp_path):
    def read(text, readings=M, **options):
        path = tmp_path / "y.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_measurements(path, readings, **options)

    return read


def index(k):
    return [str(k)]


COLUMN = Y.reshape(-1, 1)
WAVELENGTHS = [f"{400 + 1.5 * k**1.1:.1f}" for k in range(len(Y))]
SAME_AS_CLEAN = {
    "plain": table(),
    "tabs": table(separator="\t"),
    "spaces": table(separator=" ", form="{:16.7e}"),
    "comma and space": table(separator=", "),
    "header": table(header=NAMES),
    "units": table(header=NAMES).replace("\n", "\n" + ",".join("-" * M) + "\n", 1),
    "BOM and CRLF": "\ufeff" + table().replace("\n", "\r\n"),
    "CR": table().replace("\n", "\r"),
    "latin-1": ("Messung in µV\n" + table()).encode("latin-1"),
    "titles": 'Scan 12, bench "B"\nGain,10\nDate,2024-01-05\n\n' + table(header=NAMES),
    "comments and rules": "# made by savetxt\n" + table(Y[:3]) + "------\n% x\n" + table(Y[3:]),
    "empty rows": table().replace("\n", "\n" + "," * (M - 1) + "\n \n"),
    "trailing separator": table().replace("\n", ",\n"),
    "quoted": table(form='"{:.2f}"'),
    "decimal commas": "sep=;\n" + german(table(separator=";")),
    "quoted decimal commas": table(form='"{:.2f}"').replace(".", ","),
    "thousands": table(form='"{:,.2f}"'),
    "German thousands": german(table(separator=";", form="{:,.2f}")),
    "minus signs": table().replace("-", "−"),
    "index": table(before=index),
    "pandas": table(before=index, header=["", *map(str, range(M))]),
    "pandas without index": table(header=[*map(str, range(M))]),
    "time": table(before=lambda k: [f"{k**1.2:.3f}"]),
    "named time": table(before=lambda k: [str(k // 4)], header=["Time (s)", *NAMES]),
    "stamps and labels": table(before=lambda k: [f"2024-01-05 10:00:{k:02}", f"shot {k}"]),
    "joined logs": table(Y[:4], header=NAMES) + table(Y[4:], header=NAMES),
    "columns": table(Y.T, before=index),
    "wavelengths": table(Y.T, header=WAVELENGTHS),
    "labelled wavelengths": table(Y.T, before=index, header=["pattern", *WAVELENGTHS]),
    "stream": table(COLUMN, header=["volts"]),
    "stream with decimal commas": german(table(COLUMN)),
    "timed stream": "Gain,10\n" + table(COLUMN, before=index, header=["t", "volts"]),
    "long form": table(
        COLUMN, before=lambda k: [str(k // M), str(k % M)], header=["frame", "pattern", "value"]
    ),
    "one line": table(Y.reshape(1, -1)),
}


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_a_table_as_people_save_it_reads_as_a_clean_one(read, name):
    np.testing.assert_array_equal(read(SAME_AS_CLEAN[name]), Y, strict=True)


def test_a_single_frame(read):
    header = ["", *map(str, range(M))]
    np.testing.assert_array_equal(read(table(Y[:1], before=index, header=header)), Y[:1])
    np.testing.assert_array_equal(read(table(Y[:1], header=header[1:])), Y[:1])
    np.testing.assert_array_equal(read(table(Y[:1].T, before=index, header=header[:2])), Y[0])
    counts = np.arange(500, 500 + M)[None, ::-1]
    np.testing.assert_array_equal(read(table(counts, form="{}")), counts)
    np.testing.assert_array_equal(read(table(counts.T, form="{}", before=index)), counts[0])


@pytest.mark.parametrize("missing", ["", "NaN", "NA", "#N/A", "#DIV/0!"])
@pytest.mark.parametrize("place", [(0, 0), (0, 4), (5, 0), (10, M - 1)])
def test_a_missing_reading_is_nan_and_moves_nothing(read, missing, place):
    expected = Y.copy()
    expected[place] = np.nan
    np.testing.assert_array_equal(read(table(expected).replace("nan", missing)), expected)


def spoiled(row, column, text):
    rows = [line.split(",") for line in table().splitlines()]
    rows[row][column : column + 1] = text
    return "\n".join(map(",".join, rows))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (spoiled(0, 2, ["oops"]), "line 1, column 3: 'oops' is not a number"),
        (spoiled(0, 0, ["12 V"]), "line 1, column 1: '12 V' is not a number"),
        (spoiled(6, 2, ["oops"]), "line 7, column 3"),
        (spoiled(0, 2, []), "line 1: expected 9 cells as in the other rows, got 8"),
        (spoiled(10, 2, []), "line 11: expected 9 cells"),
        (spoiled(4, 2, ["1", "5"]), "line 5: expected 9 cells as in the other rows, got 10"),
        (table(before=lambda k: ["Total" if k == 10 else "ok"]), "line 11: 'Total' starts a summ"),
        (table(Y[:, 1:], before=index), r"shape \(11, 8\) \(left out column 1"),
        (table(np.c_[Y, Y[:, 0]]), r"shape \(11, 10\).*--columns"),
        (table(COLUMN[:-1]), "10 frame.* and 8 over"),
        (table(header=NAMES[::-1]), "out of order: y8, y7"),
        (table(Y.T, before=lambda k: [str(8 - k)], header=["pattern", *"abcdefghijk"]), "of order"),
        ("i,v\n0,about 5\n" + table(COLUMN[1:], before=index), "line 2, column 2"),
        ("index,volts\n" + "".join(f"{k},\n" for k in range(M)), "no column of readings"),
        (table(form="{} V"), "no rows of plain numbers"),
        (table(COLUMN, form="{} V", before=index), "no column of readings"),
        (",".join(NAMES), "no rows of plain numbers"),
        ("", "no rows of plain numbers"),
        (table().encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_fault_is_named_with_its_place(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "readings", "point", "comma"),
    [
        ("1.234;5.678;987\n", 3, [[1.234, 5.678, 987]], [[1234, 5678, 987]]),
        ("1,234\t5,678\n", 2, [[1234, 5678]], [[1.234, 5.678]]),
        (
            "12,5\n7,25\n9,5\n3,5\n",
            2,
            [[12, 5], [7, 25], [9, 5], [3, 5]],
            [[12.5, 7.25], [9.5, 3.5]],
        ),
    ],
)
def test_an_ambiguous_mark_is_asked_for(read, text, readings, point, comma):
    with pytest.raises(ValueError, match="--decimal point or comma"):
        read(text, readings)
    assert read(text, readings, decimal="point").tolist() == point
    assert read(text, readings, decimal="comma").tolist() == comma


def test_a_mark_that_first_shows_late_is_not_guessed(read):
    whole = "7;3;5\n" * 400
    for cell in ("1,234", "1.234"):
        with pytest.raises(ValueError, match=rf"line 401.*: '{cell}'.*--decimal"):
            read(f"{whole}{cell};3;5\n", 3)
    assert read(f"{whole}1.234;3;5\n", 3, decimal="comma")[400, 0] == 1234
    assert read(f"{whole}1.234;3;5\n0.5;3;5\n", 3)[400, 0] == 1.234


def test_columns_and_lines_can_be_chosen(read):
    text = "2024\n" + table(np.c_[Y, Y[:, 0]])
    with pytest.raises(ValueError, match=r"line 1: .*--skip LINES"):
        read(text)
    np.testing.assert_array_equal(read(text, skip=1, columns="1,2-9"), Y)
    with pytest.raises(ValueError, match="columns must be numbers from 1 to 10"):
        read(text, skip=1, columns="0-3")


def test_a_list_that_counts_is_still_data(tmp_path):
    for text in ("\n".join(map(str, range(12))), ",".join(map(str, range(12)))):
        (tmp_path / "rows.txt").write_text(text)
        found = read_hadamard(tmp_path / "rows.txt", (4, 4)).toarray()
        np.testing.assert_array_equal(found, hadamard((4, 4), ordering=np.arange(12)).toarray())


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_LINE", 40)
    with pytest.raises(ValueError, match="line 1: a line may have 40 characters"):
        read(table())
