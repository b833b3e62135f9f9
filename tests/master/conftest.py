import pytest

from asyncmr.master.journal import Journal
from tests.master.driver import Driver


@pytest.fixture
def cluster():
    journal = Journal(None)
    yield Driver(journal)
    journal.close()
