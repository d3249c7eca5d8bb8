import os

import pytest

from fallow.live.deadline.cgroups import own_cgroup


@pytest.fixture(params=["signals", "cgroup-v1"])
def actuator(request):
    found = own_cgroup(1)
    if request.param == "cgroup-v1" and not (found and os.access(found[1], os.W_OK)):
        pytest.skip("needs the right to make a cgroup with the CPU controller of version 1")
    return request.param
