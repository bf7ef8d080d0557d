"""Getting into SFTP servers that have old algorithms, ask for the password in their own way, or lie behind a gate."""

import asyncio

import asyncssh
import pytest
from pydantic import ValidationError

from filecue.config.sftp import Sftp as Settings
from filecue.rules import places
from filecue.sources.protocol import Unreachable
from filecue.sources.remote.sftp.backend import Sftp
from tests.support import proxies
from tests.support.backends import backend_of, logged_in
from tests.support.odd_sftp import PASSWORD, OddSftp
from tests.support.service import shell


@pytest.fixture
def server(tmp_path):
    with OddSftp(tmp_path) as server:
        yield server


@pytest.fixture
def gate(tmp_path, server):
    """Give a jump host, and the settings for it."""
    (tmp_path / "gate").mkdir()
    with OddSftp(tmp_path / "gate") as gate:
        gate.forwards_to.add(server.port)
        yield gate, gate.keys["sftp"] | {"host": f"user@127.0.0.1:{gate.port}"}


@pytest.mark.parametrize(
    ("key", "algorithm", "options"),
    [
        ("ciphers", "aes128-cbc", {"encryption_algs": ["aes128-cbc"]}),
        ("key_exchanges", "diffie-hellman-group1-sha1", {"kex_algs": ["diffie-hellman-group1-sha1"]}),
        ("macs", "hmac-md5", {"encryption_algs": ["aes128-ctr"], "mac_algs": ["hmac-md5"]}),
    ],
)
async def test_old_algorithm_is_refused_by_name_until_it_is_allowed(tmp_path, key, algorithm, options):
    with OddSftp(tmp_path, **options) as server:
        with pytest.raises(Unreachable, match=rf"only {algorithm}; to allow one, add it to sftp\.{key}$"):
            await logged_in(server)
        assert await logged_in(server, **{key: algorithm})


async def test_host_key_that_is_signed_with_sha1_is_refused_until_it_is_allowed(tmp_path):
    key = asyncssh.generate_private_key("ssh-rsa")
    with OddSftp(tmp_path, key=key, server_host_key_algs=["ssh-rsa"]) as server:
        with pytest.raises(Unreachable, match=r"only ssh-rsa; .* sftp\.host_key_algorithms$"):
            await logged_in(server)
        assert await logged_in(server, host_key_algorithms="ssh-rsa")


async def test_unknown_algorithm_is_named_with_the_choices(server):
    async with backend_of(server, ciphers="aes128") as backend:
        with pytest.raises(ValueError, match=r'^sftp\.ciphers: "aes128" is unknown; choose from .*aes128-cbc'):
            backend.vet()


@pytest.mark.parametrize("prompt", ["Kennwort: ", "パスワード: "])
async def test_password_answers_a_prompt_in_any_language(tmp_path, prompt):
    with OddSftp(tmp_path, prompts=[prompt]) as server:
        assert await logged_in(server)
        with pytest.raises(Unreachable, match="refuses the login; check"):
            await logged_in(server, password="wrong horse")


async def test_second_prompt_is_named_and_not_given_the_password(tmp_path):
    with (
        OddSftp(tmp_path, prompts=["Kennwort: ", "Neues Kennwort: "]) as server,
        pytest.raises(Unreachable, match='asks for more than a password: "Neues Kennwort:"'),
    ):
        await logged_in(server)


async def test_jump_host_is_verified_and_logged_in_to_by_its_own_settings(server, gate):
    gate, jump = gate
    assert await logged_in(server, jump=jump)
    assert gate.forwarded == [("127.0.0.1", server.port)]
    with pytest.raises(Unreachable, match=r"^the jump host .* sftp\.jump\.host_key"):
        await logged_in(server, jump=jump | {"host_key": server.host_key})
    with pytest.raises(Unreachable, match=r"^the jump host .* sftp\.jump\.password"):
        await logged_in(server, jump=jump | {"password": "wrong horse"})
    with pytest.raises(Unreachable, match=r"^its host key is not a known one"):
        await logged_in(server, jump=jump, host_key=gate.host_key)
    gate.forwards_to.clear()
    with pytest.raises(Unreachable, match=r"^the jump host doesn't connect to it"):
        await logged_in(server, jump=jump)
    async with asyncio.timeout(20):
        while not all(each.is_closed() for each in gate.connections):
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("scheme", ["socks5", "http"])
async def test_proxy_resolves_the_name_and_its_refusals_are_told(server, scheme):
    async with proxies.proxy_to(server.port, scheme) as proxy:
        url = places.url(server.url("").replace("127.0.0.1", proxies.HOST))
        backend = Sftp(url, Settings.model_validate(server.keys["sftp"] | proxy))
        await backend.confirm(str(server.root))
        await backend.close()
        with pytest.raises(Unreachable, match=r"^the proxy .* sftp\.proxy_password"):
            await logged_in(server, **proxy | {"proxy_password": "wrong gate"})
    async with proxies.proxy_to(None, scheme) as closed:
        with pytest.raises(Unreachable, match=r"^the proxy .* doesn't connect to 127\.0\.0\.1"):
            await logged_in(server, **closed)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"proxy": "socks5://gate:hidden@host:1080"}, "sftp.proxy_password"),
        ({"proxy": "host:1080"}, "socks5://host:1080"),
        ({"proxy_user": "gate"}, "needs proxy"),
        ({"jump": {"host": "user:hidden@host"}}, "sftp.jump.password"),
    ],
)
def test_bad_gate_is_explained_without_its_password(settings, advice):
    with pytest.raises(ValidationError) as caught:
        Settings.model_validate(settings)
    assert advice in str(caught.value)
    assert "hidden" not in str(caught.value)


async def test_secrets_of_a_jump_host_behind_a_proxy_come_from_variables_and_reach_no_job(filecue, server, gate):
    gate, jump = gate
    gate.password = "jump over it"
    server.put("in/a", "1")
    (filecue.home / "leak").write_text(f"{gate.password}, {proxies.PASSWORD}")
    async with proxies.proxy_to(gate.port, "socks5") as proxy:
        filecue.env |= {
            "FILECUE_TRIGGERS__T__SFTP__PROXY_PASSWORD": proxy.pop("proxy_password"),
            "FILECUE_TRIGGERS__T__SFTP__JUMP__PASSWORD": gate.password,
        }
        del jump["password"]
        trigger = {"path": server.url("in"), "job": "j", "settle": 0, "sftp": server.keys["sftp"] | proxy}
        trigger["sftp"]["jump"] = jump
        filecue.configure(shell("env > environment; cat leak; exit 1"), top={"triggers": {"t": trigger}})
        await asyncio.to_thread(filecue.once)
    (failure,) = filecue.log("run_failed")
    assert "," in failure["output"]
    seen = f"{filecue.log()}{(filecue.home / 'environment').read_text()}"
    assert [secret for secret in (gate.password, proxies.PASSWORD, PASSWORD) if secret in seen] == []
