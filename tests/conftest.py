import pytest
from hypothesis import settings

from elsewise.core.catalogue import cards
from elsewise.core.threads import thread_limit

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def one_thread():
    # The suite runs in one process per core.
    with thread_limit(1):
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep together the tests that share compiled networks, cached fits or a cluster."""
    for item in items:
        name = getattr(item, "callspec", None) and item.callspec.params.get("name")
        if "client" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.xdist_group("cluster"))
        elif isinstance(name, str) and name in cards():
            item.add_marker(pytest.mark.xdist_group(name))
