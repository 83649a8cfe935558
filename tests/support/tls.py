import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.support.programs import program


class Certificate(NamedTuple):
    cert: Path
    key: Path


def certificate(directory, name="localhost"):
    """Creates a self-signed certificate for the loopback address."""
    made = Certificate(directory / f"{name}.crt", directory / f"{name}.key")
    subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", made.key, "-out", made.cert]
    subprocess.run([program("openssl"), *request, *subject], check=True, capture_output=True)
    return made
