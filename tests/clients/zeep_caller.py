"""Calls the loan desk with zeep, in both versions of SOAP, knowing only the WSDL's address."""

import datetime
import sys
import time
from decimal import Decimal

import requests
import zeep
from zeep.exceptions import Fault
from zeep.helpers import serialize_object
from zeep.proxy import ServiceProxy


def fault_of(desk: ServiceProxy, name: str) -> Fault:
    try:
        desk.UpdateLoan(Name=name, Amount=1)
    except Fault as fault:
        return fault
    raise AssertionError(f"no fault for {name}")


def result_of(desk: ServiceProxy, item: str) -> dict[str, dict[str, object]]:
    while (status := desk.GetExecutionRequest(ItemID=item)).ExecutionStatus != "succeeded":
        time.sleep(0.02)
    return dict(serialize_object(status.Result, dict))


def exercise(desk: ServiceProxy) -> None:
    loan = {
        "Name": "Zoë <&>",
        "Amount": Decimal("1234567.89"),
        "Due": datetime.date(2028, 2, 29),
        "Scan": b"\x00\xff",
        "Party": [{"class": True, "Phone": [2**53 + 1, 2]}, {"class": False, "Phone": []}],
    }
    assert serialize_object(desk.UpdateLoan(**loan), dict) == loan
    queued = fault_of(desk, "locked").detail.findtext("{urn:example:desk}QueueItemID")
    assert result_of(desk, queued)["UpdateLoanResult"]["Name"] == "locked"
    assert fault_of(desk, "refused").code in ("soap:Client", "soap:Sender")
    assert result_of(desk, desk.OrderStatement(Month=3))["OrderStatementResult"] == {"Month": 3}
    assert desk.Note(Text="hello") is None


def main() -> None:
    session = requests.Session()
    session.trust_env = False
    session.auth = ("ada", "secret")
    client = zeep.Client(sys.argv[1], transport=zeep.Transport(session=session))
    for port in ("LoanDeskSoap11", "LoanDeskSoap12"):
        exercise(client.bind("LoanDeskService", port))


if __name__ == "__main__":
    main()
