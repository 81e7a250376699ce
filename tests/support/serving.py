"""Real servers, and asking them over HTTP."""

import http.client
import os
import signal
import subprocess
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import psutil

from support.cluster import PEERFOLD


@contextmanager
def serving(command, *arguments, program=PEERFOLD):
    """Yields the address that it prints, and expects it to end well on SIGTERM."""
    words = [*program, command, *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, start_new_session=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            # The kernel may give a signal to any thread. Naming the newest makes sure of the awkward case.
            threads = psutil.Process(server.pid).threads()
            try:
                os.kill(threads[-1].id, signal.SIGTERM)
            except ProcessLookupError:
                server.terminate()
            try:
                server.wait(60)
            finally:
                server.kill()
    assert server.returncode == 0


def fetch(url, method="GET", timeout=30, **headers):
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=timeout)) as connection:
        connection.request(method, f"{parts.path}?{parts.query}", headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
