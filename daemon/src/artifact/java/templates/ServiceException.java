import java.io.IOException;

/** The service answered with an error status or a SOAP fault. The request was not queued. */
public final class ServiceException extends IOException {
    private static final long serialVersionUID = 1;

    private final int status;
    private final String faultCode;
    private final String body;

    private ServiceException(Response response, Object reason, Object faultCode) {
        super(response.status() + ": " + (reason instanceof String ? reason : response.text()));
        this.status = response.status();
        this.faultCode = faultCode == null ? null : faultCode.toString().replaceFirst(".*:", "");
        this.body = response.text();
    }

    static ServiceException of(Response response) {
        Object data;
        try {
            data = response.data();
        } catch (IOException notWhatItsTypeSays) {
            data = null;
        }
        Object code = Values.field(data, "faultcode", Values::anything);
        return new ServiceException(response, Values.field(data, code == null ? "detail" : "faultstring", Values::anything), code);
    }

    public int getStatus() {
        return status;
    }

    /** Such as {@code Client} or {@code Server.Locked}; null if the reply is not a SOAP fault. */
    public String getFaultCode() {
        return faultCode;
    }

    public String getBody() {
        return body;
    }
}
