import pytest

from steelyard import SteelyardError
from steelyard.io.tables import read

TEXTS = {
    "cp1252": "Köln|São Paulo|é|l’été,à côté|não,ação|Pää,Järvenpää|Ö,Ä|½,±3°|£5 a day,€3|Ísafjörður|«oui»,«non»|18–24",
    "cp1251": "Москва,Казань|да,нет|мужской,женский|Київ,Львів|София,Пловдив",
    "cp1253": "Αθήνα,Θεσσαλονίκη|Πάτρα,Ηράκλειο",
    "cp932": "東京,大阪|男性,女性|北海道,神奈川県",
    "gb18030": "北京,上海|广东省,浙江省|同意,不同意",
}


@pytest.mark.parametrize("repeats", [1, 3, 200])
@pytest.mark.parametrize(("encoding", "words"), [(e, words) for e in TEXTS for words in TEXTS[e].split("|")])
def test_encodings_are_recognised(saved, encoding, words, repeats):
    cells = words.split(",") * repeats
    text = "city,y\n" + "".join(f"{cell},{row}\n" for row, cell in enumerate(cells))
    assert read(saved(text, encoding=encoding))["city"].to_list() == cells


def test_western_rules_out_other_scripts(saved):
    assert read(saved("a,b\nÅÄÖ,1\n", encoding="cp1252"), encoding="western")["a"][0] == "ÅÄÖ"
    assert read(saved("a,b\nÅÄÖ,1\n"), encoding="western")["a"][0] == "ÅÄÖ"


def test_another_encoding_is_named(saved):
    path = saved("city,x\nŁódź,1\n", encoding="cp1250")
    assert read(path, encoding="windows-1250")["city"][0] == "Łódź"
    with pytest.raises(SteelyardError, match="not text in utf-8"):
        read(path, encoding="utf8")
