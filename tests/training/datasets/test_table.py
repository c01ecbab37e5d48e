import pytest

from hpo.training.datasets.table import read_table


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,2.5\n3,4",
        '\ufeff"x, m","y"\r\n"1","2.5"\r\n,\r\n3, 4\r\n\r\n',
        "x;y;\n1;2.5;\n3;4;\n",
        "x\ty\n1\t2.5\n3\t4\n",
    ],
)
def test_a_table_is_read_as_spreadsheets_save_it(text, tmp_path):
    (tmp_path / "table.csv").write_bytes(text.encode())
    assert read_table(tmp_path / "table.csv").tolist() == [[1, 2.5], [3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,4\n5,6", "line 1: the header must name"),
        (",x,y\n0,1,2\n1,3,4", "row numbers"),
        ("Results\nx,y\n1,2", "any title"),
        ("x;y\n\n1;2,5", "line 3.*'2,5'"),
        ("a;b;c\n980;2;99\n1.250;3;215.000", "line 3: 1.250 may be 1.25 or 1250"),
        ("x,y\n1,2\n3", "line 3: it has 1 cells"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_line(text, message, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / "table.csv")


@pytest.mark.parametrize("text", ["x,y\n1.250,500.000", "x;y\n1.250;500.0", "x\ty\n1.25\t500.000"])
def test_a_dot_is_a_decimal_point_beside_commas_or_where_another_must_be_one(text, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    assert read_table(tmp_path / "table.csv").tolist() == [[1.25, 500]]
