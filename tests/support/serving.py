"""Real servers, and asking them over HTTP."""

import http.client
import subprocess
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from support.cluster import PEERFOLD


@contextmanager
def serving(command, *arguments):
    """Yields the address that it prints, and expects it to end well on SIGTERM."""
    with subprocess.Popen([*PEERFOLD, command, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()
    assert server.returncode == 0


def fetch(url, method="GET", **headers):
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request(method, f"{parts.path}?{parts.query}", headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
