import pytest

from peerfold.replica.rules import RULES

from support.scenario import Scenario


def pytest_generate_tests(metafunc):
    """A test here runs under every rules version, or under those that its mark `rules` names."""
    mark = metafunc.definition.get_closest_marker("rules")
    metafunc.parametrize("rules", mark.args if mark else list(RULES), indirect=True, ids="rules {}".format)


@pytest.fixture(autouse=True)
def rules(request, monkeypatch):
    monkeypatch.setattr(Scenario, "default_rules", request.param)
    return request.param
