import csv
import gzip
import io
import itertools
import math
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from asyncmr.errors import ContractError, InputError, UsageError
from asyncmr.formats.csv import Csv
from asyncmr.process import progress
from asyncmr.storage.listing import expand
from tests.formats.files import WHOLE, positions, read, read_batches, written
from tests.formats.test_skipping_bad_records import BAD, found

ROWS = [{"k": "1", "v": "x"}, {"k": "2", "v": "y"}]
FIELDS = [
    "a",
    "",
    "é",
    '5" nail',
    'a""',
    '""',
    '"x\ny"',
    '"\n"',
    '","',
    '"\r\n1,2\r"',
    '""""',
    '"""\n"',
    '",\n,"',
]


def every_way(reader, path):
    """The rows, which are the same at any split size and in batches."""
    rows = read(reader, path)
    for size in range(1, path.stat().st_size + 1, 1 + path.stat().st_size // 40):
        assert read(reader, path, size) == rows
    assert read_batches(reader, path) == read_batches(reader, path, 11, 5) == rows
    return rows


def random_table(rng, fields, count):
    rows = (f"{rng.choice(fields)},{rng.choice(fields)}" for _ in range(count))
    text = "k,v\n" + "".join(row + rng.choice(["\n", "\r\n", "\r"]) for row in rows if row != ",")
    text = text.rstrip("\r\n") if rng.random() < 0.5 else text
    return text, list(csv.DictReader(io.StringIO(text, newline="")))


@pytest.mark.parametrize("seed", range(25))
def test_splits_of_any_size_add_up_to_the_file(save, seed):
    text, expected = random_table(random.Random(seed), FIELDS, 5)
    assert every_way(Csv(), save(text)) == expected


@pytest.mark.parametrize("fields", [FIELDS, ['"\n"', "a"], ['",\n,"'], ['""', "a"], ["a"] * 3000 + FIELDS])
def test_splits_add_up_where_the_quotes_say_little(save, fields):
    text, expected = random_table(random.Random(1), fields, 12_000)
    path = save(text)
    assert read(Csv(), path) == read(Csv(max_record_bytes=5000), path, 9973) == expected
    assert read_batches(Csv(), path, 30_011, 7001) == expected


def test_a_quoted_newline_is_one_row(save):
    assert every_way(Csv(), save('k,v\n1,"x\ny"\n')) == [{"k": "1", "v": "x\ny"}]


def test_a_long_field_that_looks_like_rows_is_one_field(save):
    field = "3,4\n" * 400_000
    assert read(Csv(), save(f'k,v\n1,"{field}"\n2,y\n'), 300_000) == [{"k": "1", "v": field}, ROWS[1]]


def test_a_sample_does_not_look_far_back(save):
    (file,) = expand(str(save("k,v\n" + "1,2\n" * 500_000)))
    before = progress.current.read_bytes
    assert len(list(Csv().read(Csv().sample_splits(file, 16_000)[100]))) == 4000
    assert progress.current.read_bytes - before < 250_000


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('\ufeff"k",v\r\n1,x\r\n2,y', {}),
        ("\n,\nk,v\n\n1,x\n,\n  \n2,y\n,,,\n", {}),
        ("k;v\n1;x\n2;y\n", {}),
        ("k\tv\n1\tx\n2\ty\n", {}),
        ("k , v\n1, x\n2 ,y \n", {"trim": True}),
        ("k|v\n1|x\n2|y\n", {"delimiter": "|"}),
        ("k|v\n1|x\n2|y\n", {}),
        ("sep=;\nk;v\n1;x\n2;y\n", {}),
        ('\ufeff"sep=:"\r\nk:v\r\n1:x\r\n2:y', {}),
        ("sep=;\nk;v\n1;x\n2;y\n", {"skip_rows": 1}),
        ("k, v\n1, x\n2, y\n", {}),
        ('"k", "v"\n"1", "x"\n, \n2,   "y"\n', {}),
        (" k ,v \n1,x\n2,y\n", {}),
        ("k,v,\n1,x,\n2,y,\n", {}),
        ("k;v;;\n1;x;;\n;;;\n2;y\n", {}),
        ("k,v,\n1,x\n2,y\n", {}),
        ("k,v\n1,x,\n2,y,\n", {}),
        ("k, v, \n1, x, \n2, y, \n", {}),
        ("1,x,\n2,y,\n", {"header": False, "columns": ["k", "v"]}),
        ('A 5" title\n"more\nk,v\n1,x\n2,y\n', {"skip_rows": 2}),
        ('\ufeff"1",x\n2,y\n', {"header": False, "columns": ["k", "v"]}),
        ("a,a\n1,x\n2,y\n", {"columns": ["k", "v"]}),
        ("k,v\n1,x\n3\n4,5,6\n2,y\n", {"ragged": "skip"}),
        ("k,v\n1,x,,\n2,y\n", {"ragged": "pad"}),
        ("k,v\n'1',x\n2,y\n", {"quote": "'"}),
        ('k,v\n1,""x\n2,y\n', {"loose_quotes": True}),
    ],
)
def test_csv_as_people_save_it(save, text, options):
    assert every_way(Csv(**options), save(text)) == ROWS


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("", {}, []),
        ("k,v", {}, []),
        ('k\n""\n \n007\nNA\n', {}, [{"k": ""}, {"k": " "}, {"k": "007"}, {"k": "NA"}]),
        ('"a\nb";c, d\n1;2\n', {}, [{"a\nb": "1", "c, d": "2"}]),
        ("a;b, c\n1;2\n", {}, [{"a": "1", "b, c": "2"}]),
        ("a|b,c\n1|2,3\n", {}, [{"a|b": "1|2", "c": "3"}]),
        ("a|b,c\n1|2\n", {}, [{"a": "1", "b,c": "2"}]),
        ("a,b,\n1,2,3\n", {}, [{"a": "1", "b": "2", "": "3"}]),
        ("a, b,\n1, 2,\n", {"trim": False}, [{"a": "1", " b": " 2", "": ""}]),
        ("a,b\n1, 2\n", {}, [{"a": "1", "b": " 2"}]),
        ('a, b\n1, " x,\n y"\n', {}, [{"a": "1", "b": " x,\n y"}]),
        (",a\n0,1\n", {}, [{"": "0", "a": "1"}]),
        ("k,v\n1\n", {"ragged": "pad"}, [{"k": "1", "v": ""}]),
        ('k,v\n"1,x\n', {"quote": None}, [{"k": '"1', "v": "x"}]),
        ("1,2,3\n", {"header": False}, [{"column1": "1", "column2": "2", "column3": "3"}]),
    ],
)
def test_unusual_tables(save, text, options, rows):
    assert every_way(Csv(**options), save(text)) == rows


def test_encodings_and_compression(save):
    text = 'é,v\n"é\n",x\n'
    for encoding in ("utf-16", "cp1252"):
        assert every_way(Csv(encoding=encoding), save(text.encode(encoding))) == [{"é": "é\n", "v": "x"}]
    assert every_way(Csv(), save(gzip.compress(text.encode()), "T.CSV.GZ")) == [{"é": "é\n", "v": "x"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Report\nk,v\n1,x\n", "line 2: .*skip_rows="),
        ("Report\nk;v\n1;x\n", "line 1: .*skip_rows="),
        ("Report,\nk,v\n1,x\n", "line 1: .*skip_rows="),
        ('k,v\n1,"x\ny"\n2\n', "line 4: .*ragged="),
        ("k,v\n1,x\n\n2,y,z\n", "line 4: .*ragged="),
        ("k,v\n1,x\n2,y,\n", "line 3: .*ragged="),
        ("k,v,\n" + "1,x,\n" * 12 + "2,y,z\n", "line 14: .*ragged="),
        ("\nk,k\n1,x\n", "line 2: 2 columns are named 'k'.*columns="),
        ("a,b;c\n1,2;3\n", "line 1: .*delimiter="),
        ('k,v\n1,x\n2,"y\n3,z\n', "line 3: .*quote=None"),
        ('k,v\n1,"x"y\n', "line 2: .*loose_quotes=True"),
        (b"k,v\n1,x\n2,\xe9\n", "line 3: .*encoding="),
        (b"k,\xe9\n1,x\n", "line 1: .*encoding="),
        ("k,v\r\n1,x\r\n".encode("utf-16"), "line 1: .*encoding="),
        ('k,v\n1,"' + "x\n" * 600 + '"\n', "line 2: .*max_record_bytes="),
    ],
)
@pytest.mark.parametrize("size", [5, 64])
def test_a_fault_is_named_with_its_line_and_its_cure(save, text, message, size):
    for reading in (read, read_batches) if len(text) < 100 else (read,):
        with pytest.raises(InputError, match=f"input.txt, {message}"):
            reading(Csv(max_record_bytes=1000), save(text), size)


@pytest.mark.parametrize("size", [1, 9, WHOLE])
def test_a_position_is_the_rows_first_line(save, size):
    path = save('title\nk,v\n1,"x\r\ny"\n\n2,y\n3,"\n"')
    assert positions(Csv(skip_rows=1), path, size) == ["line 3", "line 6", "line 7"]


def test_columns_come_from_the_option_or_the_first_record():
    assert written(Csv(), [{"a": 1, "b": None}, {"b": 'x,"y"', "a": -1.5}]) == b'a,b\n1,\n-1.5,"x,""y"""\n'
    assert written(Csv(), [("a", 1)]) == b"key,value\na,1\n"
    assert written(Csv(header=False, delimiter=";"), [(("a", "b"), 1)]) == b"a;b;1\n"
    assert written(Csv(columns=["a", "b"]), []) == b"a,b\n"
    assert written(Csv(encoding="utf-8-sig"), ["é"]) == "\ufeffvalue\né\n".encode()
    for records in ([{"a": 1}, {"b": 2}], [(1, 2), (3,)]):
        with pytest.raises(ContractError, match="columns="):
            written(Csv(), records)


def test_text_does_not_become_a_formula():
    cells = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", "\t=1", "-5", "+1.5e3", -7, "'quoted"]
    lines = written(Csv(columns=["=h"]), cells).decode().splitlines()
    assert lines == ["'=h", "'=1+1", "'@SUM(A1)", "'-2+3", "'+cmd", "'\t=1", "-5", "+1.5e3", "-7", "'quoted"]
    assert written(Csv(escape_formulas=False, header=False), ["=1"]) == b"=1\n"


@pytest.mark.parametrize("names", [["a"], ["=a", "b;c"], ["a ", " b", ""]])
def test_any_text_reads_back(save, names):
    rng = random.Random(0)
    rows = [
        {name: "".join(rng.choices("a,;\"\n\r'=- 1", k=rng.randrange(4))) for name in names}
        for _ in range(2000)
    ]
    path = save(written(Csv(), rows))
    assert read(Csv().reader(), path, 1000) == read_batches(Csv().reader(), path) == rows


@pytest.mark.parametrize("options", [{"delimiter": "||"}, {"columns": "ab"}, {"ragged": "x"}, {"quote": ","}])
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises(UsageError, match=f"{next(iter(options))}="):
        Csv(**options)


@pytest.mark.parametrize("seed", range(8))
def test_splits_add_up_with_spaces_before_the_quotes(save, seed):
    rng = random.Random(seed)
    fields = [*FIELDS, 'a "b', "a b ", '" "']
    rows = (
        " " * rng.randrange(2) + rng.choice(fields) + "," + " " * rng.randrange(3) + rng.choice(fields)
        for _ in range(6)
    )
    text = "k, v\n" + "".join(row + "\n" for row in rows if row.strip(", "))
    expected = list(csv.DictReader(io.StringIO(text, newline=""), skipinitialspace=True))
    assert every_way(Csv(), save(text)) == expected


def test_arrows_parser_gives_the_rows_and_the_errors_of_pythons(save, monkeypatch):
    def outcome(path):
        try:
            return read(Csv(), path)
        except InputError as error:
            return str(error)

    rng = random.Random(0)
    pieces = [*'a,,\n"é \0\r\ufeff', '""', "1,2\n", '"x",y\n', "NA,null\n", ",\n", " 1, \n"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(7))).encode() for _ in range(700)]
    paths = [
        save(rng.choice([b"k,v\n", b"k, v\n", b"k,v,\n"]) + text)
        for text in [*texts, b"1,\xed\xa0\x80\n", b"1,\xc0\x80\n"]
    ]
    fast = list(map(outcome, paths))
    monkeypatch.setattr("asyncmr.formats.csv.arrays._parsed_by_arrow", lambda *_: None)
    assert fast == list(map(outcome, paths))
    assert 100 < sum(isinstance(each, list) for each in fast) < 650


@pytest.mark.parametrize("width", [1, 3])
def test_dicts_of_text_are_written_as_any_other_row_is(width):
    rng = random.Random(width)
    for alphabet in ["ab", "a -1", "a'=", 'a,"', "a\n\r\0", " \ufeff"]:
        rows = [["".join(rng.choices(alphabet, k=rng.randrange(3))) for _ in range(width)] for _ in range(50)]
        rows[20][0] = -math.inf
        writer = Csv(columns=list("abc"[:width]))
        one_by_one = b"".join(written(Csv(header=False), [row]) for row in rows)
        data = written(writer, [dict(zip("abc", row, strict=False)) for row in rows])
        assert data == written(writer, []) + one_by_one
        assert b"'-inf" not in data


def test_a_row_that_needs_quotes_is_named_when_there_are_none():
    with pytest.raises(ContractError, match=r"\{'a': 'x,y'\}: it needs quotes"):
        written(Csv(quote=None), [{"a": "x"}, {"a": "x,y"}])


TYPES = {"n": int, "x": float, "price": Decimal, "ok": bool, "day": date, "at": datetime, "own": str.upper}
TYPED_HEADER = "n,x,price,ok,day,at,own,text\n"


def test_typed_fields_arrive_converted(save):
    path = save(TYPED_HEADER + "-7,1.5,1.10,False,2024-01-02,2024-01-02 03:04+01:00,a,007\n, ,,,,,,x\n")
    at = datetime(2024, 1, 2, 2, 4, tzinfo=UTC)
    first = {"n": -7, "x": 1.5, "price": Decimal("1.10"), "ok": False, "day": date(2024, 1, 2), "at": at}
    expected = [{**first, "own": "A", "text": "007"}, {**dict.fromkeys(TYPES), "text": "x"}]
    rows = every_way(Csv(types=TYPES), path)
    assert rows == expected
    assert list(map(type, rows[0].values())) == [int, float, Decimal, bool, date, datetime, str, str]


@pytest.mark.parametrize("reading", [read, read_batches])
@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (int, "1.5"),
        (Decimal, "1,5"),
        (bool, "maybe"),
        (date, "01/02/2024"),
        (datetime, "2024-01-02T00:00:00.0000001"),
    ],
)
def test_a_field_that_does_not_convert_names_its_line(save, reading, kind, text):
    path = save(f'k;v\n"a\nb";\n\nc;{text}\n')
    for size in (6, WHOLE):
        with pytest.raises(InputError, match=f"line 5: '{text}' in the column 'v' does not convert"):
            reading(Csv(types={"v": kind}), path, size)


def test_types_that_the_file_or_arrow_cannot_meet(save):
    path = save(f"k,v\n1,1\n2,{2**64}\n")
    with pytest.raises(InputError, match=r"types= names 'w', but the columns are \['k', 'v'\]"):
        read(Csv(types={"w": int}), path)
    assert read(Csv(types={"v": int}), path)[1]["v"] == 2**64
    with pytest.raises(
        InputError, match=f"line 3: {2**64} in the column 'v' does not fit the Arrow type int64"
    ):
        read_batches(Csv(types={"v": int}), path)
    with pytest.raises(UsageError, match="types="):
        Csv(types={"v": "int"})


def test_typed_batches_keep_every_digit_and_offset_or_stop(save):
    decimals = [(Decimal, text) for text in ("1\n0." + "1" * 19, "1e30", "NaN")]
    for kind, texts in (*decimals, (datetime, "2024-01-02\n2024-01-02T00:00+01:00")):
        with pytest.raises(InputError, match=r"column 'v' .*Arrow type"):
            read_batches(Csv(types={"v": kind}), save(f"v\n{texts}\n"))


def test_a_field_that_does_not_convert_can_be_skipped(save):
    path = save('k,v\n"a\nb",1\nc,x\nd,3\n')
    expected = [("line 2", {"k": "a\nb", "v": 1}), ("line 4", (BAD, "c,x")), ("line 5", {"k": "d", "v": 3})]
    for size, batch_bytes in ((5, None), (WHOLE, None), (WHOLE, 100)):
        assert found(Csv(types={"v": int}), path, size, batch_bytes) == expected


def test_the_quick_check_of_quotes_passes_only_well_formed_text():
    from asyncmr.formats.csv.arrays import _quotes_alternate
    from asyncmr.formats.csv.quotes import quoting

    texts = [bytes(text) for length in range(7) for text in itertools.product(b'a,"\n', repeat=length)]
    passed = [text for text in texts if _quotes_alternate(text, b'"', ",")]
    assert b'"a""",' in passed
    assert all(map(quoting(",", '"', False).is_well_formed, passed))
