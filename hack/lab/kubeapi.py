"""A small client for the lab's API server, as its administrator."""

import http.client
import json
import os
import ssl
from pathlib import Path
from typing import Any

Object = dict[str, Any]


class APIError(Exception):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """One connection, for one thread."""

    def __init__(self) -> None:
        lab = Path(os.environ["LAB"])
        self._token = (lab / "token").read_text().strip()
        self._connection = http.client.HTTPSConnection(
            "127.0.0.1",
            int(os.environ["LAB_PORT"]),
            timeout=60,
            context=ssl.create_default_context(cafile=lab / "server.crt"),
        )

    def get(self, path: str) -> Object:
        return self._send("GET", path)

    def items(self, path: str) -> list[Object]:
        """Lists from the server's cache, which spares etcd."""
        return list(self.get(path + "?resourceVersion=0")["items"])

    def ensure(self, path: str, body: Object) -> None:
        """Creates an object, unless it exists."""
        try:
            self._send("POST", path, body)
        except APIError as error:
            if error.status != http.HTTPStatus.CONFLICT:
                raise

    def patch(self, path: str, body: Object) -> None:
        self._send("PATCH", path, body, "application/merge-patch+json")

    def delete(self, path: str) -> None:
        self._send("DELETE", path + "?gracePeriodSeconds=0")

    def _send(self, method: str, path: str, body: Object | None = None, kind: str = "application/json") -> Object:
        headers = {"Authorization": "Bearer " + self._token, "Content-Type": kind}
        try:
            self._connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = self._connection.getresponse()
            answer: Object = json.load(response)
        except OSError:
            self._connection.close()  # The next request connects again.
            raise
        if response.status >= http.HTTPStatus.BAD_REQUEST:
            raise APIError(response.status, f"{method} {path}: {answer.get('message')}")
        return answer
