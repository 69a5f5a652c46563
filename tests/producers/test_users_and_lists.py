import pytest

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.producers.lists import read_lists
from freshrec.producers.users import read_users

T = 1_700_000_000


@pytest.fixture
def read(tmp_path):
    def read(reader, text):
        (tmp_path / "file").write_text(text, encoding="utf-8")
        return reader(tmp_path / "file", ReadingSettings())

    return read


@pytest.mark.parametrize(
    "ids",
    [
        ["7"],
        ["007", "José", "007"],
        ["user 1", "user 2"],
        ["ann", "customer", "uid", "bo"],
        ["auth0|1", "user|2"],
        ["a::1", "b::2"],
        ["1", "Doe, Jo", "3"],
    ],
)
def test_no_id_of_a_plain_list_is_taken_for_a_header_or_split(read, ids):
    assert read(read_users, "\n".join(ids)) == ids


@pytest.mark.parametrize(
    "text",
    [
        "user_id\n007\n8.0\n",
        '\ufeffID\r\n"007"\r\n\r\n8\r\n',
        'Users to mail\n""\nUser ID\n007\n8\n',
        "name;userId\nAnn;007\nBo;8\n",
        "user_id|name\n007|Ann\n8|Bo\n",
        '{"user": "007"}\n{"user": 8}\n',
    ],
)
def test_the_user_column_of_a_table_is_read(read, text):
    assert read(read_users, text) == ["007", "8"]


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (read_users, "1,Ann\n2,Bo\n", "which column"),
        (read_users, "1\nNA\n3\n", "file:2: user_id is missing"),
        (read_users, "1\n1.23457E+11\n", "file:2: user_id was rounded"),
        (read_users, '{"user": 1}\n{"user": 2\n', "file:2"),
        (read_lists, "user,item,time\nu,i,45246.4375\n", "file:2: .* serial date"),
        (read_lists, "user,item,time\nu,i,01/02/2023\n", "--time-format"),
        (read_lists, "user,item,score\nu,i,1\nu,j,NaN\n", "file:3: the rank or score"),
    ],
)
def test_a_row_that_cannot_be_read_is_refused_and_not_dropped(read, reader, text, message):
    with pytest.raises(FreshrecError, match=message):
        read(reader, text)


def test_lists_are_ordered_by_rank_or_score_or_the_file(read):
    for text in ("user,item,rank\nu,b,10\nu,a,9\n", "user;item;score\nu;b;0,25\nu;a;0,5\n", "user,item\nu,a\nu,b\n"):
        assert read(read_lists, text).rows() == [("u", "a", 0), ("u", "b", 0)]
    assert read(read_lists, "user,item,time\nu,a,14/11/2023 22:13:20\n").rows() == [("u", "a", T * 10**6)]
