import pytest

import elsewise as ew


@pytest.fixture(scope="session")
def client():
    with ew.distributed.connect(workers=2, memory_limit="2GB") as connected:
        yield connected
