import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuscaler.errors import InputError
from gpuscaler.model.resources import format_quantity, parse_quantity

CPUS = {"1": 1000, "0.5": 500, ".25": 250, "100m": 100, "1e-1": 100, "250u": 1, "+2.": 2000, "1k": 10**6}
BYTES = {"1Ki": 1024, "1.5Gi": 3 * 2**29, "4G": 4 * 10**9, "129e6": 129 * 10**6, "1E": 10**18, "1500m": 2}


def test_every_form_of_quantity_is_read():
    assert {text: parse_quantity("cpu", text) for text in CPUS} == CPUS
    assert {text: parse_quantity("memory", text) for text in BYTES} == BYTES


@pytest.mark.parametrize("text", ["", "4GB", "4gi", "-1", "1e", "one", "1,5"])
def test_anything_else_is_refused(text):
    with pytest.raises(InputError, match="not a quantity"):
        parse_quantity("memory", text)


@given(st.sampled_from(["cpu", "memory", "nvidia.com/gpu"]), st.integers(0, 2**50))
def test_a_written_quantity_reads_back(name, value):
    assert parse_quantity(name, format_quantity(name, value)) == value
