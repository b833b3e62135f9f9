import subprocess
import sys

import pytest

from tests.fleet import ROOT
from tests.net.hosts import can_make_hosts


@pytest.mark.long
def test_neither_the_token_nor_code_nor_data_crosses_between_hosts_in_the_clear(tmp_path):
    if not can_make_hosts():
        pytest.skip("cannot make network namespaces: needs root and iproute2")
    scenario = ["unshare", "--net", sys.executable, "-m", "tests.net.capturing", tmp_path]
    done = subprocess.run(scenario, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
