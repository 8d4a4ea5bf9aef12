"""Self-signed certificates for 127.0.0.1."""

import subprocess


def certificate(folder, name):
    key, cert = folder / f"{name}.key", folder / f"{name}.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 1"
    names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *names, "-keyout", key, "-out", cert], check=True)
    return key, cert
