"""Sends and takes AMQP 1.0 messages with Qpid Proton: proton_peer.py HOST:PORT ADDRESS send | take COUNT | rest.

Messages are a JSON list, on standard input or output. Each has `value` (a string makes it a text message) or `bytes`
(a character for each byte), and any of FIELDS. An ID is a string, a number, {"uuid": ...} or {"hex": ...}.
One to be sent may have `before` and `after`: more sections, in hex, for what Proton would not encode itself.
"""

import json
import sys
import uuid
from typing import Any

from proton import Delivery, Message, Sender
from proton.utils import BlockingConnection

FIELDS = ["id", "correlation_id", "reply_to", "subject", "group_id", "content_type", "properties", "durable"]
PATIENCE = 40


def message_of(written: dict[str, Any]) -> Message:
    message = Message(body=written.get("value"), durable=True)
    if "bytes" in written:
        message.body, message.inferred = written["bytes"].encode("latin-1"), True
    for name in written.keys() - {"value", "bytes", "before", "after"}:
        value = written[name]
        if name.endswith("id") and isinstance(value, dict):
            value = uuid.UUID(value["uuid"]) if "uuid" in value else bytes.fromhex(value["hex"])
        setattr(message, name, value)
    return message


def written_of(message: Message) -> dict[str, Any]:
    body = {"bytes": bytes(message.body or b"").decode("latin-1")} if message.inferred else {"value": message.body}
    return body | {name: getattr(message, name) for name in FIELDS}


def typed_id(value: uuid.UUID | bytes) -> dict[str, str]:
    return {"uuid": str(value)} if isinstance(value, uuid.UUID) else {"hex": value.hex()}


def deliver(link: Sender, written: dict[str, Any]) -> Delivery:
    encoded = message_of(written).encode()
    # The header section comes first, and is a list whose length is in one byte.
    assert encoded.startswith(bytes.fromhex("005370c0"))
    header, rest = encoded[: 5 + encoded[4]], encoded[5 + encoded[4] :]
    delivery = link.delivery(link.delivery_tag())
    link.stream(header + bytes.fromhex(written.get("before", "")) + rest + bytes.fromhex(written.get("after", "")))
    link.advance()
    return delivery


def send(connection: BlockingConnection, address: str) -> None:
    link = connection.create_sender(address).link
    deliveries = [deliver(link, written) for written in json.load(sys.stdin)]
    connection.wait(lambda: all(delivery.settled for delivery in deliveries))
    assert all(delivery.remote_state == Delivery.ACCEPTED for delivery in deliveries)


def take(connection: BlockingConnection, address: str, count: int | None) -> None:
    receiver = connection.create_receiver(address, credit=0)
    if count is None:
        receiver.link.drain(100_000)
        connection.wait(lambda: receiver.link.credit == 0)
        count = receiver.fetcher.has_message
    else:
        receiver.link.flow(count)
        connection.wait(lambda: receiver.fetcher.has_message == count)
    taken = []
    for _ in range(count):
        taken.append(written_of(receiver.fetcher.pop()))
        receiver.accept()
    json.dump(taken, sys.stdout, default=typed_id)


def main(broker: str, address: str, verb: str, count: str | None = None) -> None:
    connection = BlockingConnection(broker, timeout=PATIENCE, allowed_mechs="ANONYMOUS")
    if verb == "send":
        send(connection, address)
    else:
        take(connection, address, None if count is None else int(count))
    connection.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
