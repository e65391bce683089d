<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/">
  <s:Body>
    <UpdateLoan xmlns="urn:loans">
      <LoanNumber>8</LoanNumber>
      <Status>frozen</Status>
    </UpdateLoan>
  </s:Body>
</s:Envelope>
