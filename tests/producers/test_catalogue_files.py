import csv
import io

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrec import Freshrec
from freshrec.pipeline.data.schemas import ITEM_SCHEMA
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.pipeline.store import catalogue
from freshrec.producers import lines
from freshrec.producers.files import read_graph, read_items
from tests.spellings import FORMS


def rows(reader, path, **options):
    return [row for chunk in reader(path, ReadingSettings(**options)) for row in chunk.rows.drop("^.* given$").rows()]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_what_the_clean_file_gives(write, form):
    change = FORMS[form]
    items = change("item_id,title,category\n007,Red mug,Home|Gifts\n8,,\n")
    assert rows(read_items, write(items)) == [("007", "Red mug", ["Home", "Gifts"]), ("8", None, [])]
    assert rows(read_graph, write(change("head,relation,tail\n007,by,e:x\n"))) == [("007", "by", "e:x")]


@pytest.mark.parametrize(
    ("reader", "text"),
    [
        (read_items, "Stock\n\nitem_id;title\na;A\nNA;B\nc;C\n"),
        (read_graph, "\n\nhead,relation,tail\na,r,x\nb,r\nc,r,y\n"),
    ],
)
def test_a_bad_item_or_edge_is_named_by_its_line(write, reader, text):
    (chunk,) = reader(write(text), ReadingSettings())
    assert (chunk.rows[:, 0].to_list(), chunk.rejects["origin"].to_list()) == (["a", "c"], ["log:5"])


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text('a,;"\n ', max_size=8), min_size=1, max_size=6), st.sampled_from(",;\t"), st.integers(20, 80))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, notes, separator, block_chars):
    text = io.StringIO()
    table = [["", "item_id", "title"], *([note, n, f"<{note}>"] for n, note in enumerate(notes))]
    csv.writer(text, delimiter=separator).writerows(table)
    path = tmp_path_factory.mktemp("csv") / "items.csv"
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK_CHARS", block_chars)
        found = [(item, title.replace(" ", "")) for item, title in rows(read_items, path)]
    assert found == [(str(n), f"<{''.join(note.split())}>") for n, note in enumerate(notes)]


def test_a_json_item_changes_only_its_own_fields(write):
    path = write('{"id": 1, "categories": ["a", "b"]}\nnonsense\n{"id": 2, "hidden": true}\n')
    chunks = list(read_items(path, ReadingSettings()))
    parsed = [row for chunk in chunks for row in chunk.rows.to_dicts()]
    found = [
        {name: row[name] for name in ITEM_SCHEMA if name in row and row.get(f"{name} given", True)} for row in parsed
    ]
    assert found == [{"item_id": "1", "categories": ["a", "b"]}, {"item_id": "2", "hidden": True}]
    assert [origin for chunk in chunks for origin in chunk.rejects["origin"]] == ["log:2"]


def test_a_footer_is_not_an_item(write):
    (chunk,) = read_items(write("item_id,title\n1,Red\u00a0mug\nEnd of report\n"), ReadingSettings())
    assert chunk.rows.select("item_id", "title").rows() == [("1", "Red mug")]
    assert chunk.rejects.select("origin", "reason").rows() == [("log:3", "row has no ','")]


def categories(write, cells, **options):
    table = pl.DataFrame({"item_id": range(len(cells)), "genres": cells})
    return [names for _, names in rows(read_items, write(table.write_csv()), **options)]


def test_a_list_of_categories_is_read_however_a_program_printed_it(write):
    cells = ['["war", "Kid\'s"]', "['war', \"Kid's\"]", "['war'\n \"Kid's\"]", "{war,Kid's,NULL}", "[war, Kid's]"]
    cells += ['{war,"Kid\'s"}', "('war', 'Kid\\'s')", 'c("war", "Kid\'s")', '[["war"], ["war", "Kid\'s"]]']
    cells += ["[{'id': 1, 'name': 'war'}, {'id': 2, 'name': \"Kid's\"}]"]
    assert categories(write, cells) == [["war", "Kid's"]] * len(cells)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["war, drama", "drama"], [["war", "drama"], ["drama"]]),
        (["war, drama", "crime, war"], [["war", "drama"], ["crime", "war"]]),
        (["war,drama"], [["war", "drama"]]),
        (["war; Pots, Pans"], [["war", "Pots, Pans"]]),
        (["Pots, Pans & Lids", "Pots"], [["Pots, Pans & Lids"], ["Pots"]]),
        (["Beans, dried", "a|b"], [["Beans, dried"], ["a", "b"]]),
        (['["Beans, dried"]', "(none listed)", "[]", "\\N"], [["Beans, dried"], ["(none listed)"], [], []]),
    ],
)
def test_the_column_shows_whether_commas_join_categories(write, cells, expected):
    assert categories(write, cells) == expected


@pytest.mark.parametrize("cells", [["Beans, dried", "Fruit, dried"], ["Pots, Pans & Lids", "a, b", "a"]])
def test_commas_that_the_column_leaves_in_doubt_are_asked_about(write, cells):
    with pytest.raises(FreshrecError, match=f"{cells[0]}.*--category-separator"):
        categories(write, cells)
    assert categories(write, cells, category_separator="|")[0] == [cells[0]]
    assert categories(write, cells, category_separator=",")[0] == cells[0].split(", ")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("item_id:token\tclass:token_seq\n1\twar drama\n", ["war", "drama"]),
        ("ITEM_ID,CATEGORY_L1\n1,war|drama\n", ["war", "drama"]),
        ('{"id": 1, "categories": [["war"], ["drama"]]}', ["war", "drama"]),
        ('{"id": 1, "categories": ["war, drama"]}', ["war, drama"]),
    ],
)
def test_categories_of_usual_layouts(write, text, expected):
    assert rows(read_items, write(text)) == [("1", expected)]


@pytest.mark.parametrize("replace", [False, True])
def test_blank_cells_in_an_items_later_rows_clear_nothing(write, sqlite_url, monkeypatch, replace):
    monkeypatch.setattr(lines, "BLOCK_CHARS", 16)
    text = "sku,title,category,hidden,brand,size\na,Tent,Camp,yes,Acme,S\na,,,,,M\nb,,,,,\n" + "a,,,,,L\n" * 3
    with Freshrec(sqlite_url) as rec:
        rec.items([{"sku": "b", "title": "Old"}])
        rec.items(write(text), replace=replace)
        with rec.store.read() as conn:
            stored = catalogue.read_items(conn).select("title", "categories", "hidden", "brand", "size").rows()
    assert stored == [("Tent", ["Camp"], True, "Acme", "L"), (None, [], False, None, None)]
