"""A worker that quotes a loan's monthly payment."""

import json
import os
import sys
from decimal import Decimal
from typing import Any

MONTHLY_RATE = Decimal(os.environ["YEARLY_RATE"]) / 12


def quote(request: dict[str, Any]) -> dict[str, Any]:
    match request.get("data"):
        case {"amount": int(amount), "months": int(months)} if amount > 0 and 0 < months <= 600:
            monthly = amount * MONTHLY_RATE / (1 - (1 + MONTHLY_RATE) ** -months)
            return {"data": {"monthly": f"{monthly:.2f}"}}
        case _:
            return {"status": 422, "data": {"error": "give a whole amount above 0, and 1 to 600 months"}}


ACTIVITIES = {"quote": quote}

for line in sys.stdin.buffer:
    asked = json.loads(line)
    # Without the flush, the answer would sit in Python's buffer until the worker timed out.
    print(json.dumps(ACTIVITIES[asked["activity"]](asked["request"])), flush=True)
