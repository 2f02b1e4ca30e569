import gzip
import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpuscaler.errors import InputError
from gpuscaler.parsing.documents import document, documents
from gpuscaler.parsing.text import decode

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


def test_gzip_is_not_unpacked_past_the_limit():
    with pytest.raises(InputError, match="limit"):
        decode(gzip.compress(b" " * 10_000_000), 4096)
