"""Runs one attempt at a `python::reports.render` task.

taskplane worker --task python::reports.render -- python3 render_report.py
"""

import json
import os
import sys
from decimal import Decimal
from typing import TypedDict

FAIL_FOR_GOOD = 65


class Request(TypedDict):
    """The payload."""

    title: str
    amounts: list[str]


class Report(TypedDict):
    """The result."""

    text: str
    total: str


def render(request: Request) -> Report:
    """Adds the amounts up. Each line on stderr becomes an event of the task."""
    total = Decimal(0)
    for done, amount in enumerate(request["amounts"], start=1):
        total += Decimal(amount)
        print(json.dumps({"done": done, "of": len(request["amounts"])}), file=sys.stderr)
    return {"text": f"{request['title']}: {total}", "total": str(total)}


def main() -> int:
    """Reads the payload from stdin, and writes the result to stdout."""
    print(f"attempt {os.environ['TASKPLANE_ATTEMPT']}", file=sys.stderr)
    try:
        report = render(json.load(sys.stdin.buffer))
    except (ArithmeticError, KeyError, TypeError) as error:
        # No retry can mend the payload. Any other exception exits with 1, and is retried.
        print(f"bad request: {error!r}", file=sys.stderr)
        return FAIL_FOR_GOOD
    print(json.dumps(report))
    return 0


if __name__ == "__main__":
    sys.exit(main())
