import socket
from ipaddress import ip_address
from types import SimpleNamespace

import psutil
import pytest

from drillyard.errors import InputError
from drillyard.system.seeds import child_seed


def addresses_listening_on(port):
    sockets = [s for s in psutil.Process().net_connections() if s.status == psutil.CONN_LISTEN and s.laddr.port == port]
    addresses = [ip_address(s.laddr.ip) for s in sockets]
    return {str(getattr(address, "ipv4_mapped", None) or address) for address in addresses}


def test_the_trainer_listens_on_loopback_only_and_not_after_closing(start_pool, free_port):
    pool = start_pool(editor_port=free_port)
    assert addresses_listening_on(free_port) - {"::1"} == {"127.0.0.1"}
    pool.close()
    assert not addresses_listening_on(free_port)


def test_another_address_is_used_when_asked_for(start_pool, free_port):
    start_pool(editor_port=free_port, listen_address="127.0.0.1")
    assert addresses_listening_on(free_port) == {"127.0.0.1"}


def test_a_port_that_another_program_holds_is_reported_with_the_fix(start_pool, free_port):
    with socket.create_server(("127.0.0.1", free_port)), pytest.raises(InputError) as refusal:
        start_pool(editor_port=free_port)
    assert f"Port {free_port} is in use" in str(refusal.value)
    assert "--editor-port" in str(refusal.value)


@pytest.mark.parametrize("platform", ["win32", "darwin"])
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_INET6][: 1 + socket.has_dualstack_ipv6()])
def test_a_port_held_on_every_address_is_busy_also_where_one_address_could_bind_beside_it(
    start_pool, free_port, monkeypatch, platform, family
):
    create_server = socket.create_server
    monkeypatch.setattr("drillyard.envs.unity.server.sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(socket, "create_server", lambda address, **options: create_server((address[0], 0), **options))
    with create_server(("", free_port), family=family), pytest.raises(InputError, match="is in use"):
        start_pool(editor_port=free_port)
    start_pool(editor_port=free_port)


def test_two_trainers_never_share_a_port(editor):
    first = editor(seed=1)
    with pytest.raises(InputError, match="is in use"):
        editor(seed=2)
    assert first.connect().greeting.seed == child_seed(1, 0)


def test_a_port_can_be_used_again_at_once(editor):
    first = editor(seed=1).connect()
    first.pool.close()
    first.channel.close()
    assert editor(seed=2).connect().greeting.seed == child_seed(2, 0)
