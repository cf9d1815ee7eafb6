"""A real server on loopback, on a thread of this process, and a plain client for it."""

import json
import socket
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest

from pointpillars_trt.serve.settings import ServerSettings


@contextmanager
def serving(folder, warm=True, **options):
    for module in ("fastapi", "uvicorn", "prometheus_client"):
        pytest.importorskip(module)
    from pointpillars_trt.serve.server import Server

    options = {"backend": "onnxruntime", "threads": 1, "port": 0, **options}
    with Server(ServerSettings(model=str(folder), **options)) as server:
        if warm:
            server.warm_up()
        yield server


def connect(url):
    return closing(HTTPConnection(url.removeprefix("http://"), timeout=60))


def answer(connection):
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def call(url, path, body=None, **headers):
    """The status and the JSON."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    with connect(url) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        return answer(connection)


def begin_upload(connection, length, path="/v1/detect"):
    """Send only the headers, and say whether the server asks for the body."""
    connection.putrequest("POST", path)
    connection.putheader("content-length", length)
    connection.putheader("expect", "100-continue")
    connection.endheaders()
    return connection.sock.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL) == b"HTTP/1.1 100"
