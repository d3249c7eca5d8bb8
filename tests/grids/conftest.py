import pytest

from support.far import Far


@pytest.fixture
def far(local):
    host = Far(local)
    yield host
    local.clean_up()
    host.clean_up()
