"""Each job has its own TLS key and certificate. Its client, scheduler and workers trust only their holders."""

import json
from datetime import UTC, datetime, timedelta

from distributed.security import Security

Key = tuple[str, str]
"""A key is the private key and its certificate, both as PEM."""


def new_key() -> Key:
    """Make a key whose certificate is backdated.

    Dask's temporary certificate is valid only from this second, which shuts out a host whose clock is behind.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "firstbad")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=2),
        not_valid_after=now + timedelta(days=90),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private.decode(), certificate.public_bytes(pem).decode()


def security(key: Key) -> Security:
    roles = {
        f"tls_{role}_{part}": text
        for role in ("client", "scheduler", "worker")
        for part, text in zip(("key", "cert"), key, strict=True)
    }
    return Security(require_encryption=True, tls_ca_file=key[1], **roles)  # type: ignore[no-untyped-call]


def to_line(key: Key) -> str:
    return json.dumps(key) + "\n"


def from_line(line: str) -> Key:
    private, certificate = json.loads(line)
    return private, certificate
