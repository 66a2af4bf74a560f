"""Who may call what: Triton's flags for TLS and tokens, and the supervisor's own way in."""

import datetime
import secrets
import ssl
from functools import cache
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from shortlist_core.errors import InputError
from shortlist_core.system.credentials import read_pem
from shortlist_serving.supervisor.config import Security

_FOR_SUPERVISOR = "model-repository,shared-memory,trace,logging"
_FOR_CALLERS = "inference,metadata,model-config,statistics"  # health stays open, for load balancers


class Access:
    """The credentials of one run of Triton. A restart has new secrets, and reads renewed certificates."""

    def __init__(self, security: Security, workspace: Path) -> None:
        key = secrets.token_hex(16)
        self.metadata = (("triton-grpc-protocol-admin", key),)
        self.secret_flags = [f"--grpc-restricted-protocol={_FOR_SUPERVISOR}:admin={key}"]
        if security.token:
            self.secret_flags.append(f"--grpc-restricted-protocol={_FOR_CALLERS}:token={security.token}")
        self.for_gateway: dict[str, str | None] = {"token": security.token}
        """Fields of its `Settings`."""
        self.flags: list[str] = []
        self._credentials = None
        if security.tls_cert and security.tls_key:
            self._set_up_tls(security.tls_cert, security.tls_key, security.tls_client_ca, workspace)

    def channel(self, address: str) -> grpc.Channel:
        options: list[tuple[str, int | str]] = [
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 100),
        ]
        if not self._credentials:
            return grpc.insecure_channel(address, options)
        options.append(("grpc.ssl_target_name_override", self._server_name))
        return grpc.secure_channel(address, self._credentials, options)

    def _set_up_tls(self, cert: Path, key: Path, client_ca: Path | None, workspace: Path) -> None:
        chain = read_pem(cert, "certificate")
        pems = {"chain": chain, "key": read_pem(key, "private key")}
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key)
        except ssl.SSLError as error:
            raise InputError(f"{cert} and {key} are not a certificate and its key ({error.reason})") from None
        self._server_name = _name_in(_certificates(chain, cert)[0], cert)
        self.flags += ["--grpc-use-ssl=true", f"--grpc-server-cert={cert}", f"--grpc-server-key={key}"]
        client_key = client_cert = None
        if client_ca:
            trusted = read_pem(client_ca, "certificate")
            _certificates(trusted, client_ca)
            client_key, client_cert = _throwaway_identity()
            (workspace / "clients.pem").write_bytes(trusted + b"\n" + client_cert)
            self.flags += ["--grpc-use-ssl-mutual=true", f"--grpc-root-cert={workspace / 'clients.pem'}"]
            pems |= {"client_ca": trusted, "own_cert": client_cert, "own_key": client_key}
        self.for_gateway |= {name: pem.decode(errors="replace") for name, pem in pems.items()}
        self.for_gateway["server_name"] = self._server_name
        self._credentials = grpc.ssl_channel_credentials(chain, client_key, client_cert)


def _certificates(pem: bytes, path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        raise InputError(f"the certificate in {path} is damaged") from None


def _name_in(certificate: x509.Certificate, path: Path) -> str:
    """A host name that the certificate is valid for, now."""
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if not start <= datetime.datetime.now(datetime.UTC) <= end:
        raise InputError(f"the certificate in {path} is valid only from {start:%F %R} to {end:%F %R} UTC")
    names: list[object]
    try:
        others = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        names = [*others.get_values_for_type(x509.DNSName), *others.get_values_for_type(x509.IPAddress)]
    except x509.ExtensionNotFound:
        names = [part.value for part in certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    if not names:
        raise InputError(f"the certificate in {path} names no host")
    return str(names[0]).replace("*", "any")


@cache
def _throwaway_identity() -> tuple[bytes, bytes]:
    """A key that stays in memory and its certificate, since mutual TLS asks the server's own parts too."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "shortlist supervisor")])
    valid = now - datetime.timedelta(days=1), now + datetime.timedelta(days=3650)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *valid)
    pem = serialization.Encoding.PEM
    return (
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        builder.sign(key, hashes.SHA256()).public_bytes(pem),
    )
