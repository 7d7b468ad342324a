"""With no token, processes trust only those of their own user."""

import os
import subprocess
import sys
import textwrap

import pytest

import hotrow

PATIENCE = 120
OTHER = 4321

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="other users need root")


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    for name in ("HOTROW_TOKEN", "HOTROW_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def as_other_user():
    """Starts Python. It changes user after its imports, since that user may not read the build."""
    processes = []

    def start(source, user=OTHER):
        prelude = f"import hotrow, numpy, os, socket, sys, encodings.idna\nos.setuid({user})\n"
        command = [sys.executable, "-u", "-c", prelude + textwrap.dedent(source)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        processes.append(subprocess.Popen(command, text=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate(timeout=PATIENCE)


def output_of(process):
    return process.communicate(timeout=PATIENCE)[0]


def assert_refused(output, own, other):
    assert f"has no token, so it trusts only its own user, uid {own}," in output
    assert f"belongs to uid {other}; give both the same HOTROW_TOKEN" in output


def test_a_server_refuses_another_user_and_goes_on_serving_its_own(as_other_user):
    with hotrow.local_cluster(device="cpu") as cluster:
        table = cluster.connect().table("t", 1)
        table.assign([1], [[7]])
        for token in ("", "a guess"):
            source = f"""
                client = hotrow.connect({cluster.addresses}, device="cpu", token={token!r})
                client.table("t", 1).assign([1], [[0]])"""
            assert_refused(output_of(as_other_user(source)), own=0, other=OTHER)
        assert table.read([1]).tolist() == [[7]]


def test_a_token_lets_users_share_a_server(as_other_user):
    with hotrow.local_cluster(device="cpu", token="shared") as cluster:
        cluster.connect().table("t", 1).assign([1], [[7]])
        source = f"""
            client = hotrow.connect({cluster.addresses}, device="cpu", token="shared")
            print(client.table("t", 1).read([1]).tolist())"""
        assert "[[7.0]]" in output_of(as_other_user(source))


@pytest.mark.parametrize("user", [OTHER, 65534])
def test_an_ordinary_user_needs_no_token(as_other_user, user):
    source = """
        server = hotrow.Server(device="cpu")
        print(len(hotrow.connect([server.address], device="cpu").table("t", 1)), "rows")"""
    assert "0 rows" in output_of(as_other_user(source, user))


def test_a_client_does_not_trust_another_users_port(as_other_user):
    # A server would refuse the client first, so the other user holds the port with a mock, which
    # answers any message with that message.
    mock = as_other_user("""
        import socket
        with socket.create_server(("127.0.0.1", 0)) as port:
            print(port.getsockname()[1])
            peer, _ = port.accept()
            while message := peer.recv(4096):
                peer.sendall(message)""")
    address = f"127.0.0.1:{int(mock.stdout.readline())}"
    with pytest.raises(hotrow.InvalidArgument) as refusal:
        hotrow.connect([address], device="cpu")
    assert_refused(str(refusal.value), own=0, other=OTHER)


def test_a_coordinator_takes_no_worker_of_another_user(as_other_user):
    with hotrow.Coordinator(address="127.0.0.1:0") as coordinator:
        worker = as_other_user(
            f"hotrow.work_for(hotrow.Functions(), address={coordinator.address!r})"
        )
        assert_refused(output_of(worker), own=0, other=OTHER)


def test_users_whom_a_namespace_shows_as_one_are_not_trusted():
    source = (
        "import hotrow; s = hotrow.Server(device='cpu'); hotrow.connect([s.address], device='cpu')"
    )
    if subprocess.run(["unshare", "--user", "true"], check=False).returncode != 0:
        pytest.skip("there are no user namespaces here")
    command = ["unshare", "--user", sys.executable, "-c", source]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert "cannot be told from other users in this user namespace" in done.stderr
