import pytest

from nasoseg.io.identity import KEYWORDS, disagreement, identity_from


def identity(text):
    return identity_from(dict(zip(KEYWORDS, text.split("|"), strict=True)).get)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("1|Li^Wei|19650312|M", "2|Li^Wei|19710904|F", "ID, birth date and sex"),
        ("1|Li^Wei||", "2|Li^Wei||", "ID"),
        ("1|Li^Wei|19650312|M", "RT7|LI WEI^^|19650312|", ""),
        ("1|Li^Wei|19650312|M", "1|李伟|19650312|M", ""),
        ("1|Li^Wei|19650312|M", "1|Li^Wei|19650312|F", "sex"),
        ("1|Li^Wei|19650312|M", "1|Li^Wei|19000101|O", ""),
        ("1|Same^Alias|19700101|", "2|Same^Alias|19700101|", "ID"),
        ("1|Anonymous|19650312|", "2|ANONYMOUS|19650312|", "ID"),
        ("000000|Case^3||", "000000|Case^4||", "name"),
        ("|||", "1|Li^Wei|19650312|M", ""),
    ],
)
def test_what_tells_two_patients_apart(one, other, expected):
    assert disagreement(identity(one), identity(other)) == disagreement(identity(other), identity(one)) == expected
