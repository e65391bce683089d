import java.math.BigDecimal;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import javax.xml.datatype.DatatypeFactory;
import raincheck.loandesk.*;
import raincheck.loandesk.LoanDeskClient.*;

/** Calls the loan desk through its exported JAR. Run it with assertions on. */
public class JavaCaller {
    static final String AWKWARD = "Zo\u00eb \ud83d\ude00 <&> \"\\ \r\n";

    public static void main(String[] args) throws Exception {
        assert thrown(ServiceException.class, () -> new LoanDeskClient().getLoan("7")).getStatus() == 401;
        LoanDeskClient desk = new LoanDeskClient(new Connection(args[0]).withBasicAuth("ada", "secret"));
        soap(desk);
        rest(desk);
    }

    static void soap(LoanDeskClient desk) throws Exception {
        UpdateLoanInput loan = new UpdateLoanInput()
            .name(AWKWARD)
            .amount(new BigDecimal("1234567.89"))
            .due(DatatypeFactory.newInstance().newXMLGregorianCalendar("2028-02-29"))
            .scan(new byte[] {0, -1})
            .party(List.of(
                new UpdateLoanInputParty().class_(true).phone(List.of(Long.MAX_VALUE)),
                new UpdateLoanInputParty().class_(false).phone(List.of())));
        UpdateLoanOutput echo = desk.updateLoan(loan);
        assert echo.name.equals(AWKWARD) && echo.toString().equals(loan.toString()) : echo;

        String id = thrown(QueuedRequestException.class, () -> desk.updateLoan(loan.name("locked"))).getItemId();
        assert resultOf(desk, id).get("Name").equals("locked");
        ServiceException missing = thrown(ServiceException.class, () -> desk.updateLoan(loan.name(null)));
        assert missing.getFaultCode().equals("Client") && missing.getMessage().contains("Name is missing");
        assert resultOf(desk, desk.orderStatement(new OrderStatementInput().month(3))).get("Month").equals(3L);
        desk.note(new NoteInput().text("hello"));
    }

    static void rest(LoanDeskClient desk) throws Exception {
        PutLoanInput loan = new PutLoanInput().name(AWKWARD).amount(new BigDecimal("0.10")).tags(List.of("a", "b"));
        assert desk.putLoan("a/b c", loan).data().equals(loan.toData());

        LoanDeskClient keyed = desk.withHeader("Idempotency-Key", "k");
        String id = thrown(QueuedRequestException.class, () -> keyed.putLoan("7", loan.name("locked"))).getItemId();
        assert resultOf(desk, id).get("name").equals("locked");
        assert keyed.putLoan("7", loan).status() == 200;
        assert thrown(ServiceException.class, () -> desk.putLoan("7", loan.name("refused"))).getStatus() == 422;
        assert resultOf(desk, desk.new_(new NewInput().name("x").gr\u00f6\u00dfe(2L))).size() == 2;
        assert desk.files("PATCH", "a/b c", List.of(true)).text().equals("[true]");
        assert thrown(ServiceException.class, () -> desk.getExecutionRequest("nonsense")).getStatus() == 404;
    }

    static Map<?, ?> resultOf(LoanDeskClient desk, String id) throws Exception {
        while (!desk.getExecutionRequest(id).hasEnded()) {
            Thread.sleep(20);
        }
        assert desk.getExecutionRequest(id).getStatus().equals("succeeded");
        return (Map<?, ?>) desk.getExecutionRequest(id).getResult();
    }

    static <T> T thrown(Class<T> kind, Callable<?> call) {
        try {
            throw new AssertionError("no " + kind + ", but " + call.call());
        } catch (Exception cause) {
            return kind.cast(cause);
        }
    }
}
