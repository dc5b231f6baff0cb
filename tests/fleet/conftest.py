import pytest
from fleets import Fleet


@pytest.fixture
def fleet(tmp_path, s3):
    fleet = Fleet(tmp_path, s3)
    yield fleet
    fleet.close()
