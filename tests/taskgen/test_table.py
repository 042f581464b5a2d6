import pytest

from events.errors import BadInput
from taskgen.table import read_table, unused_rows


def read(tmp_path, data):
    (tmp_path / "papers.csv").write_bytes(data)
    return read_table(tmp_path / "papers.csv")


@pytest.mark.parametrize(
    "data",
    [
        b'paper,year,topic,split\nadam,2014,"a, b",test\nsgd,,,',
        b"\xef\xbb\xbfPaper, Year, Topic, Split,Notes,\r\n"
        b'Adam.pdf, 2014.0, "a, b", Test ,"x\r\ny",\r\n,,,,,\r\nsgd\r\n',
        b"sep=;\nMine, all;;;\nsplit;topic;year;paper\ntest;a, b;2014;C:\\papers\\adam.pdf\n;;;sgd\n",
        b"paper\tyear\ttopic\tsplit\radam\t2014\ta, b\ttest\rsgd\r",
    ],
)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, data):
    assert read(tmp_path, data) == {
        "adam": {"year": 2014, "topic": "a, b", "split": "test"},
        "sgd": {},
    }


def test_accents_and_letter_case_make_no_second_paper_or_topic(tmp_path):
    table = read(
        tmp_path, "paper,topic\nErdo\u030bs,Cafe\u0301\xa0NLP\nERDŐS,café nlp\nsgd,CAFÉ NLP".encode()
    )
    assert table == {"erdős": {"topic": "Café NLP"}, "sgd": {"topic": "Café NLP"}}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "first row"),
        (b"adam,2014\n", "first row"),
        (b"paper,splt\nadam,test\n", "Name it `split`"),
        (b"paper,year\nadam,14\n", "line 2: the year"),
        (b"paper,split\nadam,test\nadam.pdf,train\n", "line 3: .* another row"),
        (b"paper,topic\nadam,a,b\n", "line 2: the cells"),
        (b'paper,topic\nadam,"a\nsgd,b\n', "quotes"),
        (b"paper,split\nadam,test.\n", "line 2: the split"),
        (b"paper,split\n,test\n", "`paper` is empty"),
        (b"paper,topic\nadam,caf\xe9\n", "Save it as UTF-8"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, data, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, data)


def test_a_misspelt_paper_is_refused_and_an_absent_one_is_named(tmp_path):
    assert unused_rows(tmp_path, {"adam": {}, "dropout": {}}, {"adam", "sgd"}, set()) == ["dropout"]
    with pytest.raises(BadInput, match="a row for dropuot2014 and none for dropout2014"):
        unused_rows(tmp_path, {"dropuot2014": {}}, {"dropout2014"}, set())
