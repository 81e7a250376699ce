import gc
import os

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.internal.conjecture import providers

pytest.register_assert_rewrite("support")

from support.broker import Brokers, missing_tools  # noqa: E402
from support.cluster import Cluster  # noqa: E402

# The tests start hundreds of processes, each of which would otherwise compile the package and start numpy's threads.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["OPENBLAS_NUM_THREADS"] = "1"

_PATIENT = {"deadline": None, "suppress_health_check": list(HealthCheck)}
# Shrinking a state machine takes minutes, so only the long profile does it.
_UNSHRUNK = {"phases": [Phase.explicit, Phase.generate], "derandomize": True}
settings.register_profile("quick", max_examples=30, stateful_step_count=40, **_UNSHRUNK, **_PATIENT)
_LONG_EXAMPLES = int(os.environ.get("PEERFOLD_TEST_EXAMPLES", "3000"))
settings.register_profile(
    "long", max_examples=_LONG_EXAMPLES, stateful_step_count=80, derandomize=False, phases=list(Phase), **_PATIENT
)
settings.load_profile("quick")

_EXTRA_BROKERS = "three_brokers", "managed_broker", "oldest_broker"


def pytest_addoption(parser):
    parser.addoption("--rewrite", action="store_true", help="write what happens now into the scenarios and guides")


@pytest.fixture(scope="session", autouse=True)
def state_home(tmp_path_factory):
    """Nodes that are given no data directory must not write to the home of whoever runs the tests."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session", autouse=True)
def seeded_examples():
    """Hypothesis also draws constants from the modules imported so far, which vary by run. It has no setting for it."""
    with pytest.MonkeyPatch.context() as patch:
        if settings().derandomize:
            patch.setattr(providers, "_get_local_constants", lambda: providers._local_constants)
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share brokers run in one process, so that the brokers start once. Likewise the frozen logs."""
    for item in items:
        parameters = getattr(getattr(item, "callspec", None), "params", {}).values()
        if extra := [name for name in _EXTRA_BROKERS if name in item.fixturenames or name in parameters]:
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.xdist_group(extra[0]))
        elif "broker" in item.fixturenames or "kafka" in parameters:
            item.add_marker(pytest.mark.xdist_group("broker"))
            if "kafka" in parameters and item.path.parent.name != "log":  # `make test` has its twin on SQLite
                item.add_marker(pytest.mark.slow)
        elif "replayed" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("released"))


def pytest_collection_finish():
    """Otherwise every full collection of garbage walks through all the modules and tests."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("optional"):
        report.outcome, report.longrepr = "failed", f"in CI a skip is a failure: {report.longrepr[2]}"
    return report


def _brokers(tmp_path_factory, **options):
    if missing_tools():
        pytest.skip(f"a real Kafka broker needs Java 17+ and Maven; not found: {', '.join(missing_tools())}")
    return Brokers(tmp_path_factory.mktemp("kafka"), **options)


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with _brokers(tmp_path_factory, secure=True) as brokers:
        yield brokers


@pytest.fixture(scope="session")
def managed_broker(tmp_path_factory):
    with _brokers(tmp_path_factory, managed=True) as brokers:
        yield brokers


@pytest.fixture(scope="session")
def oldest_broker(tmp_path_factory):
    with _brokers(tmp_path_factory, oldest=True) as brokers:
        yield brokers


@pytest.fixture(scope="module")
def three_brokers(tmp_path_factory):
    with _brokers(tmp_path_factory, count=3) as brokers:
        yield brokers


@pytest.fixture(params=["sqlite", "kafka"])
def address(request, tmp_path):
    """Of a log that doesn't exist yet."""
    return request.getfixturevalue("broker").new_address() if request.param == "kafka" else str(tmp_path / "log.db")


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, tmp_path / "log.db") as started:
        yield started


@pytest.fixture
def cluster_on_each_log(tmp_path, address):
    with Cluster(tmp_path, address) as started:
        yield started
