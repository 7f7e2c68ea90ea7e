import pytest
from hypothesis import settings

from elsewise.core.threads import thread_limit

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def one_thread():
    # The suite runs in one process per core.
    with thread_limit(1):
        yield
