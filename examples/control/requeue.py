#!/usr/bin/env python3
"""Requeues the broken items whose cause contains some text, with only the standard library.

usage: requeue.py SOCKET CAUSE
"""

import json
import socket
import struct
import sys
from typing import Any

PROTOCOL = 1
PATIENCE_SECONDS = 30
CONTEXT = {
    "deadline": {"secs": PATIENCE_SECONDS, "nanos": 0},
    "trace_context": {"trace_id": [0] * 16, "span_id": 0, "sampling_decision": "Unsampled"},
}


class RefusedError(Exception):
    """The daemon understood the call, and said no."""


class Daemon:
    """One connection, which makes one call at a time."""

    def __init__(self, path: str) -> None:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(PATIENCE_SECONDS)
        connection.connect(path)
        self.stream = connection.makefile("rwb")
        self.calls = 0
        self.call("Hello", protocol=PROTOCOL)

    def call(self, method: str, **arguments: Any) -> Any:
        self.calls += 1
        request = {"context": CONTEXT, "id": self.calls, "message": {method: arguments}}
        frame = json.dumps({"Request": request}).encode()
        self.stream.write(struct.pack(">I", len(frame)) + frame)
        self.stream.flush()
        (length,) = struct.unpack(">I", self.read(4))
        message = json.loads(self.read(length))["message"]
        if "Err" in message:
            raise ConnectionError(message["Err"]["detail"])
        answer = message["Ok"][method]
        if "Err" in answer:
            raise RefusedError(answer["Err"]["text"])
        return answer["Ok"]

    def read(self, length: int) -> bytes:
        data = self.stream.read(length)
        if len(data) < length:
            raise ConnectionError("the daemon hung up, as it does on a call that it cannot read")
        return data


def main(path: str, cause: str) -> None:
    daemon = Daemon(path)
    job = daemon.call("Prepare", action={"action": "requeue"}, selection={"filter": {"cause": cause}})
    job = daemon.call("Job", id=job["id"], verb={"verb": "start"})
    while job["state"] == "running":
        job = daemon.call("Job", id=job["id"], verb={"verb": "watch"})
    print(f"requeued {job['done']} of {job['total']}")
    sys.exit(job["error"])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2])
