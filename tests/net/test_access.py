from concurrent.futures import ThreadPoolExecutor

import pytest

from asyncmr.errors import UsageError
from asyncmr.wire.http.access import Access, find_or_make_token, require_token, state_home
from asyncmr.wire.http.calling import is_loopback, master_url
from asyncmr.wire.http.serving import application, listening


@pytest.fixture(autouse=True)
def new_user(private_environment, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def test_masters_that_start_together_agree_on_one_private_token():
    with pytest.raises(UsageError, match="no token: set ASYNCMR_TOKEN"):
        require_token()
    with ThreadPoolExecutor(8) as threads:
        (token,) = set(threads.map(lambda _: find_or_make_token(), range(8)))
    assert (len(token), require_token()) == (48, token)
    assert [(path.name, path.stat().st_mode & 0o777) for path in state_home().iterdir()] == [("token", 0o600)]


def test_the_variable_wins_and_is_not_written_down(monkeypatch):
    monkeypatch.setenv("ASYNCMR_TOKEN", "given\n")
    assert find_or_make_token() == "given"
    assert not state_home().exists()


def test_an_empty_token_file_is_an_error_and_not_an_empty_token():
    state_home().mkdir(parents=True)
    (state_home() / "token").touch()
    with pytest.raises(UsageError, match=r"asyncmr/token \(it is empty\)"):
        find_or_make_token()


def test_a_home_that_cannot_hold_the_token_is_named(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(UsageError, match=r"cannot keep a token in .*set ASYNCMR_TOKEN"):
        find_or_make_token()


@pytest.mark.parametrize("token", ["", "two\nlines", "clé"])
def test_a_token_must_fit_in_a_header(token):
    with pytest.raises(UsageError, match="printable ASCII"):
        Access(token)


def test_a_token_is_compared_exactly_and_never_shown():
    access = Access("secret?")
    assert [access.admits(each) for each in ("secret?", "secret\udcff", "")] == [True, False, False]
    assert "secret" not in repr(access)


def test_a_masters_address_is_taken_as_people_type_it():
    assert master_url("box") == master_url("http://box:7420/status?key=1") == "http://box:7420"
    assert master_url("[::1]:80") == "http://[::1]"
    for text in ("", "box:port", "ftp://box", "http://"):
        with pytest.raises(UsageError, match="not a master's address"):
            master_url(text)
    assert [is_loopback(each) for each in ("127.0.0.9", "::1", "127.example")] == [True, True, False]


async def test_a_port_in_use_is_named():
    access = Access("token")
    async with listening(application(access, str), "127.0.0.1", 0, access) as port:
        with pytest.raises(UsageError, match=f"127.0.0.1:{port} .*give another --port"):
            async with listening(application(access, str), "127.0.0.1", port, access):
                pass
