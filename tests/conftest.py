import os

import pytest
from hypothesis import settings

from support.user import User, need_the_test_bed

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The OAR test bed answers everywhere on its machine, which would make that a login node for every test.
os.environ["FALLOW_LOGIN_NODE"] = "no"

# Each of several test processes has a Slurm of its own.
if "FALLOW_TEST_BEDS" in os.environ and "PYTEST_XDIST_WORKER" in os.environ:
    bed = os.environ["FALLOW_TEST_BEDS"] + os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw")
    os.environ.update(SLURM_TESTBED_DIR=bed, SLURM_CONF=f"{bed}/slurm.conf")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty state folder, and no site file."""
    monkeypatch.setenv("FALLOW_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FALLOW_SITE", str(tmp_path / "home" / "site.toml"))
    return tmp_path / "home"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, a test of a real engine may not be skipped."""
    report = yield
    if report.skipped and os.environ.get("CI") and any(item.get_closest_marker(it) for it in ("slurm", "old_python")):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[2]}"
    return report


@pytest.fixture
def newcomer(tmp_path):
    """A user who has set nothing up."""
    user = User(tmp_path)
    yield user
    user.clean_up()


@pytest.fixture
def local(newcomer):
    return newcomer.on_local()


@pytest.fixture
def on_slurm(newcomer):
    need_the_test_bed()
    return newcomer.on_slurm()


@pytest.fixture(params=["local", pytest.param("on_slurm", marks=pytest.mark.slurm)])
def user(request):
    """A user on each real engine in turn."""
    return request.getfixturevalue(request.param)
