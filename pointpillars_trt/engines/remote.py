"""A server that speaks the Open Inference Protocol, and an engine that runs there."""

import json
import os
import time
import weakref
from collections.abc import Mapping
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPSConnection
from typing import Any
from urllib.parse import SplitResult, urlsplit

from pointpillars_trt.engines import protocol
from pointpillars_trt.engines.base import Engine
from pointpillars_trt.engines.protocol import TOKEN_VARIABLE, Parameters
from pointpillars_trt.errors import BackendUnavailable, PointPillarsError
from pointpillars_trt.records import Array

# Seconds of silence. A result may be behind a full queue on a CPU; metadata waits for nothing.
METADATA_TIMEOUT_S, RESULT_TIMEOUT_S = 10.0, 60.0


def check_url(url: str) -> SplitResult:
    """A URL goes into reports and messages, so one that may hold a secret is refused unseen."""
    try:
        parts = urlsplit(url)
        plain = url.isascii() and not set(url) & set("@?# ") and parts.port != 0
        if plain and parts.hostname and parts.scheme in ("http", "https"):
            return parts
    except ValueError:
        pass
    raise PointPillarsError(
        f"a server's URL has the form http://HOST:PORT; its token goes in {TOKEN_VARIABLE}"
    )


class Client:
    """One connection, kept open, for one thread at a time. `parameters` go with every request."""

    def __init__(self, url: str, parameters: Parameters) -> None:
        parts = check_url(url)
        self.url, self._prefix = url.rstrip("/"), parts.path.rstrip("/")
        self._parameters = {**parameters, "binary_data_output": True}
        token = os.environ.get(TOKEN_VARIABLE)
        self._headers = {"authorization": f"Bearer {protocol.clean_token(token)}"} if token else {}
        kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self._connection = kind(parts.netloc)
        weakref.finalize(self, self._connection.close)

    def metadata(self, model: str) -> dict[str, Any]:
        body, _ = self._call(f"/v2/models/{model}", None, {}, METADATA_TIMEOUT_S)
        if "model_sha256" not in _json(body).get("parameters", {}):
            raise self._stranger()
        return _json(body)

    def infer(
        self, model: str, feeds: Mapping[str, Array], **parameters: Any
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        """The outputs, and the response's parameters."""
        head = {"parameters": self._parameters | parameters}
        request = protocol.encode(head, "inputs", feeds, binary=feeds)
        body, headers = self._call(f"/v2/models/{model}/infer", *request, RESULT_TIMEOUT_S)
        message, arrays = protocol.decode(body, headers[protocol.HEADER_LENGTH], "outputs")
        return arrays, message.parameters

    def _call(
        self, path: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> tuple[bytes, HTTPMessage]:
        """A server that is busy or warming up is asked again, until the timeout."""
        deadline = time.monotonic() + timeout
        while True:
            status, content, answer = self._exchange(path, body, headers, timeout)
            if status != 503 or time.monotonic() > deadline:
                break
            time.sleep(0.1)
        if status == 200:
            return content, answer
        if status == 401:
            fault = "refused the token in" if self._headers else "needs a token; put it in"
            raise BackendUnavailable(f"{self.url} {fault} {TOKEN_VARIABLE}")
        if status == 404:
            raise self._stranger()
        raise PointPillarsError(f"{self.url}: {_json(content).get('error', f'HTTP {status}')}")

    def _exchange(
        self, path: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> tuple[int, bytes, HTTPMessage]:
        connection, reused = self._connection, self._connection.sock is not None
        try:
            if not reused:
                connection.timeout = METADATA_TIMEOUT_S
                connection.connect()
            connection.sock.settimeout(timeout)
            method = "GET" if body is None else "POST"
            connection.request(method, self._prefix + path, body, headers | self._headers)
            response = connection.getresponse()
            return response.status, response.read(), response.headers
        except BaseException as error:
            waited = connection.sock.gettimeout() if connection.sock else connection.timeout
            connection.close()  # a late answer must not be taken for the next request's
            if isinstance(error, TimeoutError):
                raise BackendUnavailable(
                    f"{self.url} timed out: it gave no answer for {waited:g} s"
                ) from None
            if not isinstance(error, OSError | HTTPException):
                raise
            if reused:  # servers close idle connections
                return self._exchange(path, body, headers, timeout)
            cause = error if isinstance(error, OSError) else "its answer is cut short, or not HTTP"
            raise BackendUnavailable(
                f"cannot reach {self.url}: {cause}; is `pointpillars serve` running there?"
            ) from None

    def _stranger(self) -> BackendUnavailable:
        return BackendUnavailable(f"{self.url} answers, but not as `pointpillars serve` does")


class RemoteEngine(Engine):
    def __init__(self, client: Client, model: str) -> None:
        self._client, self._model = client, model
        metadata = client.metadata(model)
        self.inputs = list(map(protocol.described, metadata["inputs"]))
        self.outputs = list(map(protocol.described, metadata["outputs"]))
        self.library = metadata["parameters"]["library"]

    def _run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        return self._client.infer(self._model, feeds)[0]


def _json(content: bytes) -> dict[str, Any]:
    """Empty for what is no JSON object, such as a proxy's page."""
    try:
        values = json.loads(content)
    except ValueError:
        return {}
    return values if isinstance(values, dict) else {}
