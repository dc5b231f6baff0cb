import shutil

import pytest
from fleets import Fleet


@pytest.fixture
def flags(tmp_path_factory):
    """One path for every test, so that staged kernels have equal sources, and equal releases."""
    path = tmp_path_factory.getbasetemp() / "flags"
    yield path
    shutil.rmtree(path)


@pytest.fixture
def fleet(tmp_path, flags):
    """Its store is a folder, which saves each of its processes the import of boto3."""
    fleet = Fleet(tmp_path, None, flags)
    yield fleet
    fleet.close()


@pytest.fixture
def s3_fleet(tmp_path, flags, s3):
    fleet = Fleet(tmp_path, s3, flags)
    yield fleet
    fleet.close()
