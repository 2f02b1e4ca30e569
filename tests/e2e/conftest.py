"""One control plane and one moto server serve the whole run; each test finds them empty."""

import os

import pytest

from gpuscaler.deploy.rbac import manifest
from gpuscaler.model.settings import Settings
from rig.account import moto_account
from rig.control_plane import NoControlPlaneError, control_plane, find_binaries


@pytest.fixture(scope="session")
def binaries():
    try:
        return find_binaries()
    except NoControlPlaneError as error:
        reason = str(error)
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def plane(binaries, tmp_path_factory):
    with control_plane(binaries, tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    with moto_account(tmp_path_factory.mktemp("moto")) as account:
        yield account


@pytest.fixture
def cluster(plane):
    cluster = plane.connect()
    yield cluster
    cluster.empty()


@pytest.fixture
def rbac(cluster):
    """The generated manifest is applied."""
    cluster.apply_all(manifest(Settings()))


@pytest.fixture
def account(moto):
    yield moto
    moto.empty()


@pytest.fixture
def groups(account):
    """Three empty groups. The cheapest, t4, is neither the first nor the last by name."""
    account.add_group("a10g", "g5.xlarge")
    account.add_group("t4", "g4dn.xlarge")
    account.add_group("x-large-t4", "g4dn.12xlarge")


@pytest.fixture
def managed_plane(binaries, tmp_path):
    """A control plane of the test's own, with the controller manager."""
    with control_plane(binaries, tmp_path, controllers=True) as plane:
        yield plane
