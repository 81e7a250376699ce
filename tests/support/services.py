"""Small programs for tasks that have ports, checks and limits, and looking at a job's slots."""

import shutil
import sys

import pytest

from .cluster import wait_until

SERVER = """
import http.server, os, pathlib, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        wanted = pathlib.Path("status")
        self.send_response(int(wanted.read_text() or 200) if wanted.exists() else 200)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(repr([self.path, os.getpid(), *sys.argv[3:], os.environ.get("NOTE")]).encode())
        with open("requests", "a") as requests:
            print(self.path, file=requests)

    def log_message(self, *arguments):
        pass

http.server.HTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
"""
"""It answers with the status in the file `status`, and tells its process id, its further arguments and $NOTE."""


def python(program, *arguments):
    return [sys.executable, "-I", "-S", "-c", program, *arguments]


def server(name="web", *arguments, **fields):
    command = python(SERVER, "${{address}}", "${{port.http}}", *arguments)
    return {"name": name, "command": command, "peers": 1, "ports": ["http"], "check": {"tcp": True}, **fields}


def url_of(endpoint, port="http"):
    return f"http://{endpoint['address']}:{endpoint['ports'][port]}/"


def wait_for_slot(cluster, job, condition, what, index=0):
    def found():
        slots = cluster.client.slots(job)["slots"]
        return index < len(slots) and condition(slots[index]) and slots[index]

    return wait_until(found, what)


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not found: {', '.join(missing)}")
