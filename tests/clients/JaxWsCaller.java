import desk.*;
import java.math.BigDecimal;
import java.util.Arrays;
import java.util.List;
import javax.xml.ws.BindingProvider;
import javax.xml.ws.Holder;
import javax.xml.ws.soap.MTOMFeature;
import javax.xml.ws.soap.SOAPFaultException;

/** Calls the loan desk through the classes that wsimport makes of its WSDL. Run it with assertions on. */
public class JaxWsCaller {
    public static void main(String[] args) throws Exception {
        LoanDeskService service = new LoanDeskService();
        for (boolean mtom : new boolean[] {false, true}) {
            exercise(service.getLoanDeskSoap11(new MTOMFeature(mtom)));
            exercise(service.getLoanDeskSoap12(new MTOMFeature(mtom)));
        }
    }

    static void exercise(LoanDeskPortType desk) throws Exception {
        ((BindingProvider) desk).getRequestContext().put(BindingProvider.USERNAME_PROPERTY, "ada");
        ((BindingProvider) desk).getRequestContext().put(BindingProvider.PASSWORD_PROPERTY, "secret");

        UpdateLoan loan = new UpdateLoan();
        loan.setName("Zo\u00eb <&>");
        loan.setAmount(new BigDecimal("1234567.89"));
        loan.setScan(new byte[] {0, -1, '\r', '\n'});
        loan.getParty().add(new UpdateLoan.Party());
        loan.getParty().get(0).getPhone().add(Long.MAX_VALUE);
        UpdateLoanResponse echo = desk.updateLoan(loan);
        assert echo.getName().equals(loan.getName()) && echo.getAmount().equals(loan.getAmount());
        assert Arrays.equals(echo.getScan(), loan.getScan());
        assert echo.getParty().get(0).getPhone().equals(List.of(Long.MAX_VALUE));

        try {
            loan.setName("locked");
            throw new AssertionError(desk.updateLoan(loan));
        } catch (QueuedRequestFault queued) {
            assert resultOf(desk, queued.getFaultInfo()).getUpdateLoanResult().getName().equals("locked");
        }
        try {
            loan.setName("refused");
            throw new AssertionError(desk.updateLoan(loan));
        } catch (SOAPFaultException refused) {
            assert List.of("Client", "Sender").contains(refused.getFault().getFaultCodeAsQName().getLocalPart());
        }

        assert resultOf(desk, desk.orderStatement(3)).getOrderStatementResult().getMonth() == 3;
        desk.note("hello");
    }

    static GetExecutionRequestResponse.Result resultOf(LoanDeskPortType desk, String item) throws Exception {
        Holder<String> status = new Holder<>();
        Holder<GetExecutionRequestResponse.Result> result = new Holder<>();
        while (!"succeeded".equals(status.value)) {
            Thread.sleep(20);
            desk.getExecutionRequest(item, status, new Holder<>(), new Holder<>(), result);
        }
        return result.value;
    }
}
