import csv
import json
from datetime import UTC, date, datetime

import numpy as np
import polars as pl
import pytest

from freshrec import Freshrec, FreshrecError
from freshrec.pipeline.data.attributes import ATTRIBUTE_DTYPES, MAX_ATTRIBUTES
from freshrec.pipeline.ingestion.parser.attributes import MAX_VALUE_BYTES, attribute_name
from tests.catalogues import reasons, stored_items

PROSE = "A mug that holds a good deal of tea, keeps it warm for an hour, and will outlast any dishwasher that you own"


@pytest.fixture
def rec(sqlite_url):
    with Freshrec(sqlite_url) as opened:
        yield opened


def day(year, month, number):
    return datetime(year, month, number, tzinfo=UTC)


@pytest.mark.parametrize(
    ("written", "kind", "values"),
    [
        (["3.49", " -2 ", "1e3", ".5", "", "#DIV/0!", "NaN"], "number", [3.49, -2, 1000, 0.5, None, None, None]),
        (["3,49", "0,125", "1.234,5", "1,234.5", "1,234,567"], "number", [3.49, 0.125, 1234.5, 1234.5, 1234567]),
        (["0", "1"], "number", [0, 1]),
        (["$1,289.50", "-$2", "$-3", "$ 1", "4", "\u22125"], "number", [1289.5, -2, -3, 1, 4, -5]),
        (["3,49\u00a0€", "1.289,50 €"], "number", [3.49, 1289.5]),
        (["$", "$$", "$5€"], "text", None),
        (["1,234", "2"], "text", None),
        (["007", "12"], "text", None),
        (["12345678901234567890", "1"], "text", None),
        (["+4930123456"], "text", None),
        (["1e999"], "text", None),
        (["1.10", "3,50", "ask"], "text", None),
        (["TRUE", "no", "Yes", "f", "0", "1.0"], "flag", [True, False, True, False, False, True]),
        (["yes", "5"], "text", None),
        (["1965-03-01", "14 Nov 2023"], "time", [day(1965, 3, 1), day(2023, 11, 14)]),
        (["2024-01-02T01:00:00+01:00", "Tue, 2 Jan 2024"], "time", [day(2024, 1, 2)] * 2),
        (["01/02/2024", "25/12/2024"], "time", [day(2024, 2, 1), day(2024, 12, 25)]),
        (["01/02/2024", "12/25/2024"], "time", [day(2024, 1, 2), day(2024, 12, 25)]),
        (["01/02/2024", "2024-05-06"], "text", None),
        (["25/12/2024", "12/25/2024"], "text", None),
        (["2024-01-02", "soon"], "text", None),
        (["red | blue", "007", "[]"], "list", [["red", "blue"], ["007"], None]),
        (['["a|b", "caf\\u00e9", 3, null]', "['it\\'s', 'x']"], "list", [["a|b", "café", "3"], ["it's", "x"]]),
        (["Mug | Acme", PROSE], "text", None),
        (['[{"a": "x|y"}]', "[draft]", "a:b=c\nd"], "text", None),
    ],
)
def test_a_column_has_the_type_that_fits_all_its_values_and_text_is_as_written(rec, written, kind, values):
    loaded = rec.items([{"id": f"i{n}", "x": text} for n, text in enumerate(written)])
    assert loaded.attributes == {"x": kind}
    assert stored_items(rec).schema["x"] == ATTRIBUTE_DTYPES[kind]
    assert stored_items(rec)["x"].to_list() == (values or written)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (["$5", "€5"], "mixes the currencies $ and €"),
        (["€1.234", "€5"], "a fraction or over a thousand"),
        (["$5", "$6", "ask"], "1 of its 3 values is not a number"),
        (["3 kg", "250g", "15%", "15.00 USD", "EUR 3"], "a unit or a mark"),
        (["(12.25)", "12.25-", "3"], "a unit or a mark"),
    ],
)
def test_the_summary_says_why_numbers_stayed_text(rec, written, cause):
    (note,) = rec.items([{"id": f"i{n}", "x": text} for n, text in enumerate(written)]).notes
    assert cause in note
    assert stored_items(rec)["x"].to_list() == written


def test_the_summary_points_out_a_last_row_of_totals(rec):
    assert "'Total'. If it is a row of totals" in rec.items([{"id": "a"}, {"id": "Total"}]).notes[0]
    assert rec.items([{"id": "Total", "hidden": True}]).notes == []


def test_padding_with_nul_is_no_part_of_a_value(rec):
    rec.items([{"id": "a", "title": "Mug\0", "price": "3.5\0\0"}])
    assert (rec.titles(["a"]), stored_items(rec).rows()) == (["Mug"], [("a", 3.5)])


def test_a_record_with_a_bare_nan_has_no_value(rec, tmp_path):
    (tmp_path / "items").write_text('{"id": "a", "x": 2}\n{"id": "b", "x": NaN}\n')
    rec.items(tmp_path / "items")
    assert (reasons(rec), stored_items(rec).rows()) == ({}, [("a", 2), ("b", None)])


TABLE = pl.DataFrame(
    {
        "item_id": ["a", "b", "c"],
        "Price": [3.49, 12.0, None],
        "inStock": [True, None, False],
        "Brand Type": ['the "National"', None, "Privé, 007"],
        "zip": [90210, None, 10115],
        "released": [date(1999, 12, 31), date(2024, 2, 1), None],
        "colours": [["red", "blue"], ["green"], None],
        "size": [{"width": 3, "unit": "cm"}, {"width": None, "unit": "in"}, {"width": 1, "unit": None}],
        "vector": [[0.5, 0.0], None, [-1.0, 0.25]],
    }
)


def as_csv(folder):
    flat = TABLE.unnest("size", separator=".").with_columns(
        pl.col("colours", "vector").cast(pl.List(str)).list.join("|")
    )
    flat.write_csv(folder / "items", separator=";", decimal_comma=True)
    return folder / "items"


def as_json_lines(folder):
    (folder / "items").write_text("\n".join(json.dumps(row, default=str) for row in TABLE.to_dicts()))
    return folder / "items"


def as_parquet(folder):
    TABLE.write_parquet(folder / "items")
    return folder / "items"


@pytest.mark.parametrize("source", [as_csv, as_json_lines, as_parquet, lambda _: TABLE, lambda _: TABLE.to_dicts()])
def test_every_source_gives_the_same_catalogue(rec, tmp_path, source):
    assert rec.items(source(tmp_path)).rejected == 0
    assert stored_items(rec).to_dict(as_series=False) == {
        "item_id": ["a", "b", "c"],
        "brand_type": ['the "National"', None, "Privé, 007"],
        "colours": [["red", "blue"], ["green"], None],
        "in_stock": [True, None, False],
        "price": [3.49, 12.0, None],
        "released": [day(1999, 12, 31), day(2024, 2, 1), None],
        "size_unit": ["cm", "in", None],
        "size_width": [3.0, None, 1.0],
        "zip": ["90210", None, "10115"],
        "vector": [[0.5, 0.0], None, [-1.0, 0.25]],
    }
    assert rec.items(TABLE).changed == 0


def test_numpy_scalars_are_read_as_they_print(rec):
    rec.items([{"id": "a", "n": np.float32(3.49), "ok": np.True_, "t": np.datetime64("2024-01-02", "ns")}])
    assert stored_items(rec).row(0) == ("a", 3.49, True, day(2024, 1, 2))


@pytest.mark.parametrize(
    ("separator", "written", "other", "value"),
    [
        (";", "1,234", "7", 1.234),
        (";", "1,234", "3.5", 1234),
        (";", "1.234", "3,5", 1234),
        (";", "1.234", "3.5", 1.234),
        (";", "1.234", "7", "1.234"),
        (";", "1 234", "3,5", 1234),
        (",", "1,234", "3.5", 1234),
        (",", "1,234", "7", "1,234"),
        (",", "1.234", "10,12", 1.234),
    ],
)
def test_the_other_numbers_of_a_file_show_what_a_mark_before_three_digits_means(
    rec, tmp_path, separator, written, other, value
):
    (tmp_path / "items").write_text(f'id;x;other\na;"{written}";"{other}"\n'.replace(";", separator))
    notes = rec.items(tmp_path / "items").notes
    assert stored_items(rec)["x"].to_list() == [value]
    assert any("a fraction or over a thousand" in note for note in notes) == (value == written)


def test_dates_follow_the_settings_of_the_load_and_an_open_order_is_explained(sqlite_url):
    records = [{"id": "a", "sold": "01/02/2024 01:00"}]
    with Freshrec(sqlite_url) as rec:
        assert "--time-format day-first" in rec.items(records).notes[0]
    with Freshrec(sqlite_url, time_format="day-first", time_zone="Europe/Berlin") as rec:
        assert rec.items(records).notes == []
        assert stored_items(rec)["sold"].to_list() == [day(2024, 2, 1)]


@pytest.mark.parametrize("header", ["brand_type", " Brand  Type ", "brandType", "BRAND-TYPE", "brand_type:token"])
def test_a_name_is_lower_case_words_joined_by_underscores(header):
    assert attribute_name(header) == "brand_type"


def test_all_spellings_of_a_name_are_one_attribute(rec):
    rec.items([{"id": "a", "List Price": 1}, {"id": "b", "list_price": 2}])
    rec.items([{"id": "c", "LISTPRICE": 3}, {"id": "d", "list price": 4, "listPrice": 5}])
    assert stored_items(rec).to_dict(as_series=False) == {"item_id": ["a", "b", "c"], "list_price": [1, 2, 3]}
    assert reasons(rec) == {"record 1": "list_price is given under two names"}
    with pytest.raises(FreshrecError, match="'Price' and 'price' would be one attribute"):
        rec.items(pl.DataFrame({"id": ["a"], "Price": [1], "price": [2]}))


def test_a_column_that_is_passed_over_for_a_standard_field_is_kept(sqlite_url):
    with Freshrec(sqlite_url, columns="item=about.code,title=label,vector=") as rec:
        rec.items([{"about": {"code": "a", "made": "here"}, "label": "Mug", "title": "Dr", "vector": "SVG"}])
        assert rec.titles(["a"]) == ["Mug"]
        kept = {"item_id": "a", "about_made": "here", "other_title": "Dr", "other_vector": "SVG"}
        assert stored_items(rec).to_dicts() == [kept]


def test_an_update_of_an_attribute_with_a_vague_name_leaves_the_standard_field_alone(rec):
    rec.items([{"id": "a", "title": "Mug", "name": "mug-01"}])
    rec.items([{"id": "a", "name": "mug-02"}])
    assert (rec.titles(["a"]), stored_items(rec)["name"].to_list()) == (["Mug"], ["mug-02"])


def test_a_cell_that_a_row_does_not_reach_is_left_and_an_empty_one_is_cleared(rec, tmp_path):
    path = tmp_path / "items.csv"
    path.write_text("id,brand,price\na,A,2\nb,B,3\nc,C,4\n")
    rec.items(path)
    path.write_text("id,brand,price\na,X\nb,,\nc,Y,")
    rec.items(path)
    assert stored_items(rec).rows() == [("a", "X", 2), ("b", None, None), ("c", "Y", 4)]


def test_a_bad_record_costs_only_its_own_attributes(rec, tmp_path):
    (tmp_path / "items").write_text('{"id": "a", "x": 2}\n{"id": "b", "x": \n{"x": "text"}\n{"id": "d", "x": 3}\n')
    assert rec.items(tmp_path / "items").rejected == 2
    assert stored_items(rec).rows() == [("a", 2), ("d", 3)]


def test_too_many_attributes_and_too_large_a_value_are_refused(rec, tmp_path):
    names = [f"c{n}" for n in range(MAX_ATTRIBUTES + 1)]
    with (tmp_path / "wide.csv").open("w") as file:
        csv.writer(file).writerows([["id", *names], ["a", *names]])
    for source in (tmp_path / "wide.csv", [{"id": "a", "details": dict.fromkeys(names, 2)}]):
        with pytest.raises(FreshrecError, match="over 1,000 attributes"):
            rec.items(source)
    rec.items(pl.DataFrame({"id": ["a", "b"], "text": ["x" * MAX_VALUE_BYTES, "x" * (MAX_VALUE_BYTES + 1)]}))
    assert reasons(rec) == {"table:2": f"text is longer than {MAX_VALUE_BYTES} bytes"}
    with pytest.raises(FreshrecError, match="would have 1,001 attributes"):
        rec.items([{"id": "c"} | dict.fromkeys(names[1:], 2)])
    assert stored_items(rec).shape == (1, 2)
