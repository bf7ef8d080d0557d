"""Certificates as many a private authority issues them: with no key identifiers and no key usage."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.receivers import HOST, Certificate

_PEM = serialization.Encoding.PEM


class Authority:
    """A root, or with a `parent` an intermediate. `file` holds its own certificate alone."""

    def __init__(self, folder, name, parent=None):
        self._folder = folder
        self._name = _name_of(name)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.file = str(folder / f"{name}.pem")
        is_authority = x509.BasicConstraints(ca=True, path_length=None)
        Path(self.file).write_bytes((parent or self)._sign(name, self._key, is_authority, days_left=2))

    def issue(self, name, address=HOST, days_left=2):
        """Return a certificate for a server at this address, or for a client of this name."""
        key = ec.generate_private_key(ec.SECP256R1())
        made = Certificate(str(self._folder / f"{name}.pem"), str(self._folder / f"{name}.key"))
        addresses = x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))])
        Path(made.file).write_bytes(self._sign(name, key, addresses, days_left))
        Path(made.key).write_bytes(
            key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return made

    def revoke(self, certificate):
        """Return the path of a revocation list that names this certificate."""
        now = datetime.now(UTC)
        serial_number = x509.load_pem_x509_certificate(Path(certificate.file).read_bytes()).serial_number
        revoked = x509.RevokedCertificateBuilder(serial_number, now).build()
        builder = x509.CertificateRevocationListBuilder(
            self._name, now - timedelta(days=1), now + timedelta(days=1), revoked_certificates=[revoked]
        )
        path = Path(certificate.file).with_suffix(".crl")
        path.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM))
        return str(path)

    def _sign(self, name, key, extension, days_left):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=_name_of(name),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=10),
            not_valid_after=now + timedelta(days=days_left),
        )
        return builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _name_of(name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
