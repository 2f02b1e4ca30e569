import gzip
import json
import tracemalloc
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpuscaler.errors import InputError
from gpuscaler.parsing.documents import document, documents
from gpuscaler.parsing.text import decode, one_line

values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abc/.-", min_size=1), inner, max_size=3),
)
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))


@given(values)
def test_what_json_and_yaml_write_is_read_back(value):
    assert documents(json.dumps({"k": value})) == documents(yaml.safe_dump({"k": value})) == [{"k": value}]


@given(st.binary(max_size=60) | st.text("{}[]:,-&*\"' \nab1<!", max_size=40).map(str.encode))
def test_any_bytes_give_documents_or_a_clear_error(data):
    with suppress(InputError):
        assert isinstance(documents(decode(data, 1000)), list)


def test_anchors_and_merge_keys_work():
    assert document("a: &base {x: 1, y: 2}\nb: {<<: *base, y: 3}")["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize(
    ("text", "cause"),
    [(ALIAS_BOMB, "aliases"), ("a: " + "[" * 500, "nested"), ("[" * 100_000, "nested"), ("a: 1\na: 2", "twice")],
    ids=["aliases", "deep yaml", "deep json", "repeated key"],
)
def test_a_document_past_the_limits_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        document(text)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_any_unicode_text_is_read_back_exactly(text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):
        assert decode(text.encode(encoding), 100_000) == text


@pytest.mark.parametrize(
    "text",
    ["\n\n\u00d7: 1", "# coding: latin-1\nowner: José", '{"a": 1}\n' * 1_500_000 + "# é"],
    ids=["short", "names another encoding", "large"],
)
def test_utf_8_with_one_other_character_is_not_taken_for_another_encoding(text):
    assert decode(text.encode(), 2**24).encode() == text.encode()


def test_a_windows_code_page_is_read():
    assert decode("# café, 5 €".encode("cp1252"), 100) == "# café, 5 €"


def test_joined_gzip_files_are_read_whole():
    assert decode(gzip.compress(b"a: 1\n") + gzip.compress(b"b: 2\n"), 100) == "a: 1\nb: 2\n"


def test_gzip_is_not_unpacked_past_the_limit():
    with pytest.raises(InputError, match="limit"):
        decode(gzip.compress(b" " * 10_000_000), 4096)


def test_a_gzip_bomb_is_refused_in_little_memory():
    bomb = gzip.compress(b" " * 2**20) * 100
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="400 times"):
            decode(bomb, 2**30)
        assert decode(gzip.compress(b"a") * 2000, 2**30) == "a" * 2000
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_aliases_of_long_text_count_by_their_length():
    with pytest.raises(InputError, match="aliases"):
        document(f"s: &s {'x' * 10_000}\na: &a [{'*s,' * 100}]\nb: [{'*a,' * 100}]")


@pytest.mark.parametrize(
    ("text", "line"),
    [("a\u202eb\u2066c\u200b", "a?b?c?"), ("--name 'a  b'", "--name 'a  b'"), (" a \n\t b  é\n", "a b  é")],
)
def test_a_quoted_line_keeps_its_spaces_and_has_only_printable_characters(text, line):
    assert one_line(text) == line
