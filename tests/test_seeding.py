"""A seeded property test must fail on every run or on none, whichever tests ran before it in its process."""

import importlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st


def examples():
    drawn = []

    @settings(max_examples=300)
    @given(st.integers(1000, 2000))
    def record(number):
        drawn.append(number)

    record()
    return drawn


@pytest.mark.skipif(not settings().derandomize, reason="this profile draws fresh seeds")
def test_the_examples_do_not_depend_on_what_has_been_imported(tmp_path, monkeypatch):
    before = examples()
    (tmp_path / "many_numbers.py").write_text(f"NUMBERS = {list(range(1100, 1200))}")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("many_numbers")
    assert examples() == before
