"""An index that uv or pip can reach with the user's settings is reached by our listing and by our uv."""

import ipaddress
import ssl
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from orchestrator.catalog import indexes
from orchestrator.catalog.releases import Catalog
from orchestrator.catalog.tls import is_exempt
from orchestrator.model.errors import Trouble
from orchestrator.system import uv
from orchestrator.system.watch import Watch
from tests.rigs.index import Index


def write_certificates(folder):
    """Write an authority's certificate, and one with its key that serves both the server and the client."""
    key, now, pem = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC), serialization.Encoding.PEM

    def issue(name, extension, critical):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={text}") for text in ("authority", name))
        dates = now - timedelta(days=1), now + timedelta(days=1)
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), len(name), *dates)
        return builder.add_extension(extension, critical).sign(key, hashes.SHA256()).public_bytes(pem)

    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "authorities").mkdir()
    (folder / "authorities/ca.pem").write_bytes(issue("authority", x509.BasicConstraints(True, None), True))
    (folder / "own.pem").write_bytes(issue("own", address, False) + secret)


@pytest.fixture
def secure(firstbad, index, monkeypatch):
    """An index whose certificate nothing trusts yet, and its TLS settings."""
    write_certificates(firstbad.folder)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "UV_DEFAULT_INDEX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("UV_CREDENTIALS_DIR", str(firstbad.folder / "logins"))
    monkeypatch.setattr(indexes, "_SYSTEM_BUNDLES", [str(firstbad.folder / "authorities/ca.pem")])
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="authorities/ca.pem")
    context.load_cert_chain("own.pem")
    server = Index(tls=context)
    server.add("lib", "1.0")
    yield server, context
    server.close()


def assert_reached(server, folder):
    found = indexes.configured([server.url])
    assert [str(release.version) for release in Catalog(found).releases("lib")] == ["1.0"]
    arguments = ["pip", "install", "--target=site", "--python-version=3.11", "lib"]
    uv.run(arguments, folder=folder, cache=folder / "uv", watch=Watch(), indexes=found)
    assert (folder / "site/lib").is_dir()


@pytest.mark.parametrize(
    "setting",
    [
        "UV_INSECURE_HOST=127.0.0.1",
        "UV_CONFIG_FILE={}/uv.toml",
        "PIP_TRUSTED_HOST=other.invalid 127.0.0.1",
        "SSL_CERT_DIR={}/authorities",
        "UV_SYSTEM_CERTS=1",
        "PIP_INDEX_URL=https://127.0.0.1:9",
    ],
)
def test_a_certificate_is_trusted_as_by_uv_or_pip(firstbad, secure, monkeypatch, setting):
    firstbad.write("uv.toml", f'allow-insecure-host = ["{secure[0].root}"]')
    monkeypatch.setenv(*setting.format(firstbad.folder).split("="))
    assert_reached(secure[0], firstbad.folder)


def test_a_folder_whose_certificates_are_named_by_their_hash_is_trusted(firstbad, secure, monkeypatch):
    subprocess.run(["openssl", "rehash", "authorities"], check=True)
    monkeypatch.setenv("SSL_CERT_DIR", str(firstbad.folder / "authorities"))
    assert_reached(secure[0], firstbad.folder)


def test_a_client_certificate_and_a_stored_login_are_used(firstbad, secure, monkeypatch):
    server, context = secure
    server.login, context.verify_mode = "me:s3cret", ssl.CERT_REQUIRED
    monkeypatch.setenv("PIP_CERT", str(firstbad.folder / "authorities/ca.pem"))
    monkeypatch.setenv("PIP_CLIENT_CERT", str(firstbad.folder / "own.pem"))
    subprocess.run([uv.binary(), "auth", "login", server.url, "-u", "me", "--password=s3cret"], check=True)
    assert_reached(server, firstbad.folder)


def test_any_other_host_is_still_checked(secure, monkeypatch):
    monkeypatch.setenv("UV_INSECURE_HOST", "127.0.0.1:9 http://127.0.0.1 127.0.0.2")
    with pytest.raises(Trouble, match=r"CERTIFICATE_VERIFY_FAILED.*SSL_CERT_FILE"):
        Catalog(indexes.configured([secure[0].url])).pages.get(secure[0].url, "lib", retry=False)
    assert is_exempt("https://corp.invalid/simple", ["corp.invalid:443"])
    assert not is_exempt("https://corp.invalid@other.invalid/", ["corp.invalid"])
