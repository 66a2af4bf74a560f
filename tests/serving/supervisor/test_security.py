"""Tokens and certificates, against real servers."""

import asyncio
import datetime
import json
import ssl
from contextlib import closing
from http.client import HTTPSConnection
from types import SimpleNamespace

import grpc
import pytest
import trustme
from tritonclient.grpc import service_pb2 as calls
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from shortlist_client import TLS, AsyncClient, Client, errors
from shortlist_client.errors import HungUpError
from shortlist_core.errors import CredentialsError, InputError
from shortlist_core.system.credentials import find_token
from shortlist_core.wire import TOKEN_HEADER
from shortlist_serving.supervisor.access import Access
from shortlist_serving.supervisor.config import Security, ServerConfig
from shortlist_serving.supervisor.server import Server
from tests.model_fixtures import run_cli
from tests.triton_fixtures import Command, fetch, triton_of

TOKEN = "s3cret:with,odd=characters=="


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    folder, authority, stranger = tmp_path_factory.mktemp("pem"), trustme.CA(), trustme.CA()
    past = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)
    leaves = {
        "server": authority.create_child_ca().issue_cert("*.ranking.example", "localhost", "127.0.0.1"),
        "client": authority.issue_cert("client.example"),
        "stranger": stranger.issue_cert("client.example"),
        "expired": authority.issue_cert("localhost", not_after=past),
    }
    contents = {"ca": authority.cert_pem.bytes(), "other_ca": stranger.cert_pem.bytes()}
    for name, leaf in leaves.items():
        contents[name] = b"".join(part.bytes() for part in leaf.cert_chain_pems)
        contents[f"{name}_key"] = leaf.private_key_pem.bytes()
    contents["token"] = f"{TOKEN}\n".encode()
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return SimpleNamespace(**{name: folder / name for name in contents})


@pytest.fixture(scope="module")
def locked(triton_runtime, vector_model, pem, tmp_path_factory):
    """Mutual TLS and a token."""
    flags = [
        "--tls-cert",
        pem.server,
        "--tls-key",
        pem.server_key,
        "--tls-client-ca",
        pem.ca,
        "--http-port",
        0,
    ]
    log = tmp_path_factory.mktemp("locked") / "log"
    with Command(vector_model, "--name", "items", "--token-file", pem.token, *flags, log=log) as server:
        yield server


@pytest.fixture
def good_tls(pem):
    return TLS(pem.ca, pem.client, pem.client_key)


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setitem(errors._PATIENCE_S, HungUpError, (0, 0))


def test_the_right_token_and_certificate_are_served(locked, good_tls, pem, vectors):
    async def rank():
        async with AsyncClient(locked.address, "items", token=pem.token, tls=good_tls) as client:
            return await client.rank(vectors[0][0])

    port = locked.address.rpartition(":")[2]
    for address in (f"localhost:{port}", [f"localhost:{port}", locked.address]):
        with Client(address, "items", token=TOKEN, tls=good_tls) as client:
            assert client.rank(vectors[0][0]) == asyncio.run(rank())
    assert fetch(locked, "ready")[0] == 200


@pytest.mark.parametrize(("token", "message"), [(None, "needs a token"), ("wrong", "refused the token")])
def test_a_missing_or_wrong_token_is_refused(locked, good_tls, token, message):
    with Client(locked.address, "items", token=token, tls=good_tls) as client:
        for call in (lambda: client.rank([0] * 24), client.ready, client.info):
            with pytest.raises(CredentialsError, match=message):
                call()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize(
    "tls",
    [
        lambda pem: False,
        lambda pem: TLS(pem.ca),
        lambda pem: TLS(pem.ca, pem.stranger, pem.stranger_key),
        lambda pem: TLS(pem.ca, pem.expired, pem.expired_key),
        lambda pem: TLS(pem.other_ca, pem.client, pem.client_key),
        lambda pem: TLS(pem.ca, pem.client, pem.client_key, server_name="other.example"),
    ],
    ids=["no TLS", "no certificate", "a stranger's", "an expired one", "another authority", "another name"],
)
def test_a_missing_or_wrong_certificate_is_refused(locked, pem, tls, host):
    address = locked.address.replace("127.0.0.1", host)

    with Client(address, "items", token=TOKEN, tls=tls(pem)) as client, pytest.raises(CredentialsError):
        client.rank([0] * 24)


def test_the_http_port_has_the_same_certificates(locked, pem):
    def post(*identity):
        context = ssl.create_default_context(cafile=pem.ca)
        if identity:
            context.load_cert_chain(*identity)
        with closing(
            HTTPSConnection(locked.http_url.removeprefix("https://"), context=context)
        ) as connection:
            body, headers = json.dumps({"input": [0] * 24}), {"Authorization": f"Bearer {TOKEN}"}
            connection.request("POST", "/v1/models/items/rank", body, headers)
            return json.load(connection.getresponse())

    assert len(post(pem.client, pem.client_key)["labels"]) == 5
    for identity in ((), (pem.stranger, pem.stranger_key)):
        with pytest.raises(OSError):
            post(*identity)


def test_tls_alone(triton_runtime, vector_model, text_server, pem):
    security = Security(tls_cert=pem.server, tls_key=pem.server_key)
    tls = TLS(pem.ca, server_name="eu.ranking.example")

    with (
        Server(vector_model, ServerConfig(name="items", port=0, security=security)) as server,
        Client(server.address, "items", tls=tls) as client,
    ):
        assert client.rank([0] * 24).labels
    with Client(text_server.address, "text", tls=tls) as client, pytest.raises(CredentialsError, match="TLS"):
        client.rank("hello")


def test_commands_take_credentials_from_the_environment(locked, pem, monkeypatch):
    settings = {"TOKEN_FILE": pem.token, "TLS_CA": pem.ca, "TLS_CERT": pem.client, "TLS_KEY": pem.client_key}
    for name, value in settings.items():
        monkeypatch.setenv(f"SHORTLIST_{name}", str(value))

    result = run_cli("predict", f"{locked.target}/1", json.dumps([0] * 24), "--json")

    assert len(json.loads(result.stdout)["labels"]) == 5, result.stderr


@pytest.mark.parametrize(
    ("method", "request_"),
    [
        ("RepositoryModelUnload", calls.RepositoryModelUnloadRequest(model_name="text")),
        ("RepositoryModelUnload", calls.RepositoryModelUnloadRequest(model_name="items")),
        ("RepositoryModelLoad", calls.RepositoryModelLoadRequest(model_name="items")),
        ("RepositoryIndex", calls.RepositoryIndexRequest()),
        ("TraceSetting", calls.TraceSettingRequest()),
        ("LogSettings", calls.LogSettingsRequest()),
        ("SystemSharedMemoryStatus", calls.SystemSharedMemoryStatusRequest()),
        ("SystemSharedMemoryUnregister", calls.SystemSharedMemoryUnregisterRequest()),
        ("CudaSharedMemoryStatus", calls.CudaSharedMemoryStatusRequest()),
    ],
)
def test_an_ordinary_caller_cannot_control_a_server(text_server, locked, pem, method, request_):
    files = (path.read_bytes() for path in (pem.ca, pem.client_key, pem.client))
    with (
        grpc.insecure_channel(text_server.address) as open_channel,
        grpc.secure_channel(locked.address, grpc.ssl_channel_credentials(*files)) as locked_channel,
    ):
        for channel, name in ((open_channel, "text"), (locked_channel, "items")):
            stub = GRPCInferenceServiceStub(channel)
            with pytest.raises(grpc.RpcError, match="is restricted"):
                getattr(stub, method)(request_, metadata=[(TOKEN_HEADER, TOKEN)], timeout=60)
            assert stub.ModelReady(calls.ModelReadyRequest(name=name), timeout=60).ready


def test_no_secret_shows(locked, good_tls):
    triton = triton_of(locked)
    listed = " ".join(triton.cmdline() + triton.parent().cmdline())

    with Client(locked.address, "items", token=TOKEN, tls=good_tls) as client:
        shown = [listed, locked.log, fetch(locked, "metrics")[1], repr(client), repr(Security(TOKEN))]

    assert "admin=" not in listed and not any(TOKEN in text for text in shown)


def test_a_public_address_needs_protection_or_a_flag(pem):
    """Only the settings are checked: nothing listens."""
    tls = {"tls_cert": pem.server, "tls_key": pem.server_key}
    for security in (Security(), Security(**tls)):
        for host in ("0.0.0.0", "::", "127.example"):
            with pytest.raises(InputError, match="--allow-insecure"):
                ServerConfig(host=host, security=security)
    for security in (Security(TOKEN), Security(**tls, tls_client_ca=pem.ca), Security(allow_insecure=True)):
        assert ServerConfig(host="0.0.0.0", security=security).is_public
    with pytest.raises(InputError, match="anyone who can reach"):
        ServerConfig(host="0.0.0.0", http_port=0)


def test_bad_certificate_files_are_named(pem, tmp_path):
    for cert, key, message in [
        (tmp_path / "none", pem.server_key, "cannot read the certificate file .*none"),
        (pem.server_key, pem.server, "holds no certificate"),
        (pem.server, pem.client_key, "not a certificate and its key"),
        (pem.expired, pem.expired_key, "valid only from"),
        (pem.server, None, "both --tls-cert and --tls-key"),
    ]:
        with pytest.raises(InputError, match=message):
            Access(Security(tls_cert=cert, tls_key=key), tmp_path)
    with pytest.raises(InputError, match="file that was given"):
        Client("localhost", "items", tls=TLS(cert=pem.client, key=pem.client_key.read_text()))


def test_an_empty_token_is_an_error_and_not_an_open_server(monkeypatch, tmp_path):
    (tmp_path / "token").write_text("\n")
    with pytest.raises(InputError, match="the token in"):
        find_token(tmp_path / "token")
    monkeypatch.setenv("SHORTLIST_TOKEN", "")
    with pytest.raises(InputError, match="SHORTLIST_TOKEN must be"):
        find_token(None)
