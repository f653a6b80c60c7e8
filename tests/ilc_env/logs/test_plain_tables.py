"""A table of numbers, with or without headings."""

import pytest

from ilc_env.logs.plain_tables import read_numbers

PLAIN = "0.5,0\n-0.25,1e-3\n"


@pytest.mark.parametrize(
    ("content", "headings"),
    [
        (PLAIN.encode(), ["1", "2"]),
        (PLAIN.replace(",", ";").replace(".", ",").encode("utf-8-sig"), ["1", "2"]),
        (PLAIN.replace(",", "\t").encode("utf-16"), ["1", "2"]),
        (PLAIN.replace(",", "   ").encode(), ["1", "2"]),
        (f"A title\n\nhertz,phase [°]\n{PLAIN}".encode("cp1252"), ["hertz", "phase [°]"]),
        (b",0,1\n0,0.5,0\n1,-0.25,1e-3", ["0", "1"]),
    ],
)
def test_a_table_as_people_save_it(tmp_path, content, headings):
    (tmp_path / "table.csv").write_bytes(content)
    found, numbers = read_numbers(tmp_path / "table.csv")
    assert ([*found], numbers.tolist()) == (headings, [[0.5, 0], [-0.25, 1e-3]])


@pytest.mark.parametrize(("row", "units"), [("Hz,[dB]", ["Hz", "dB"]), ("Hz,", ["Hz", ""])])
def test_a_row_of_units(tmp_path, row, units):
    (tmp_path / "table.csv").write_text(f"A title\nf,gain\n{row}\n{PLAIN}")
    found, numbers = read_numbers(tmp_path / "table.csv")
    assert found == dict(zip(["f", "gain"], units, strict=True))
    assert numbers.tolist() == [[0.5, 0], [-0.25, 1e-3]]


@pytest.mark.parametrize(
    ("content", "message"), [("oops,0,1\n2,3,4", "row 1, column '1': 'oops'"), ("a,a\n1,2", "the same name")]
)
def test_a_bad_first_row_is_no_title(tmp_path, content, message):
    (tmp_path / "table.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_numbers(tmp_path / "table.csv")
