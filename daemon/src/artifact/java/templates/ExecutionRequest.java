/** The status of a queued request. */
public final class ExecutionRequest implements java.io.Serializable {
    private static final long serialVersionUID = 1;

    private final Object item;

    ExecutionRequest(Object item) {
        this.item = item;
    }

    public String getItemId() {
        return Values.field(item, "id", Values::string);
    }

    /** One of scheduled, running, succeeded, broken and cancelled. */
    public String getStatus() {
        return Values.field(item, "status", Values::string);
    }

    /** Whether nothing more will happen unless an operator acts. */
    public boolean hasEnded() {
        return !getStatus().equals("scheduled") && !getStatus().equals("running");
    }

    public int getAttempts() {
        return Values.field(item, "attempts", Values::integer);
    }

    /** Why the latest attempt failed, or null. */
    public String getError() {
        return Values.field(item, "error", Values::string);
    }

    /** The HTTP status of the latest result, or null. */
    public Integer getResultStatus() {
        return Values.field(item, "result", result -> Values.field(result, "status", Values::integer));
    }

    /** The latest result's data, as maps, lists and plain values, or null. */
    public Object getResult() {
        return Values.field(item, "result", result -> Values.field(result, "data", Values::anything));
    }

    @Override
    public String toString() {
        return Json.write(item);
    }
}
