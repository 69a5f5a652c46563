import numpy as np
import polars as pl
import pytest

from freshrec import Freshrec, FreshrecError
from freshrec.pipeline.ingestion.parser.vectors import MAX_VECTOR_LENGTH
from tests.catalogues import reasons, stored_items


@pytest.fixture
def rec(sqlite_url):
    with Freshrec(sqlite_url) as opened:
        yield opened


@pytest.mark.parametrize(
    "cell",
    [
        *("[0.5, -2]", "[ 0.5 -2. ]", "[ 5.e-01\n -2.e+00]", "0.5|-2", "0,5 | -2", "{0.5,-2}", "0.5 -2"),
        *("[np.float32(0.5), np.float32(-2.0)]", "array([ 0.5, -2. ], dtype=float32)"),
    ],
)
def test_a_vector_in_a_text_file_has_any_usual_spelling(rec, tmp_path, cell):
    (tmp_path / "items.csv").write_text(f'id,Embedding\na,"{cell}"\nb,\nc,[]\nd,NA\n')
    assert rec.items(tmp_path / "items.csv").vector_length == 2
    assert stored_items(rec)["vector"].to_list() == [[0.5, -2], None, None, None]


VECTORS = np.random.default_rng(0).normal(size=(3, 16)).astype(np.float32)


@pytest.mark.parametrize(
    "source",
    [
        [{"id": n, "vector": vector} for n, vector in enumerate(VECTORS)],
        pl.DataFrame({"id": range(3), "vector": VECTORS}),
        pl.DataFrame({"id": range(3), "vector": VECTORS.tolist()}),
        pl.DataFrame({"id": range(3), "vector": pl.Series(list(VECTORS), dtype=pl.Object)}),
    ],
)
def test_a_vector_from_python_keeps_every_bit(rec, source):
    rec.items(source)
    assert stored_items(rec).schema["vector"] == pl.List(pl.Float32)
    assert stored_items(rec)["vector"].to_list() == VECTORS.tolist()


@pytest.mark.parametrize(
    ("vector", "reason"),
    [
        ([1, 2, 3], "vector has 3 numbers, but the catalogue's have 2"),
        ([1, float("nan")], "text, NaN or infinity"),
        ([None], "text, NaN or infinity"),
        ([1, 1e39], "text, NaN or infinity"),
        ("[1, inf]", "text, NaN or infinity"),
        ("[0.1 ... 0.9]", "text, NaN or infinity"),
        ("[0,1 0,2]", "text, NaN or infinity"),
        ([[1], [2]], "text, NaN or infinity"),
        ([0] * (MAX_VECTOR_LENGTH + 1), f"the limit is {MAX_VECTOR_LENGTH}"),
    ],
)
def test_a_bad_vector_is_a_reject_that_names_the_cause(rec, vector, reason):
    rec.items([{"id": "a", "vector": vector}, {"id": "b", "vector": [1, 2]}, {"id": "c", "vector": [3, 4]}])
    assert reason in reasons(rec)["record 0"]
    assert stored_items(rec)["item_id"].to_list() == ["b", "c"]


def test_the_first_chunk_sets_the_length_for_the_rest_of_the_file(rec, tmp_path, monkeypatch):
    monkeypatch.setattr("freshrec.producers.lines.BLOCK_CHARS", 8)
    (tmp_path / "items.csv").write_text("id,vector\na,1|2\nb,1|2|3\nc,4|5|6\n")
    assert rec.items(tmp_path / "items.csv", replace_vectors=True).rejected == 2
    assert stored_items(rec).rows() == [("a", [1, 2])]


def test_a_whole_load_of_another_length_is_refused_with_the_remedy(rec):
    rec.items([{"id": "a", "vector": [1, 2]}])
    with pytest.raises(FreshrecError, match=r"have 3 numbers, but the catalogue's have 2.*--replace-vectors"):
        rec.items(pl.DataFrame({"id": range(200), "vector": np.ones((200, 3))}))
    assert reasons(rec) == {}
