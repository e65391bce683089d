/**
 * The request has no result yet, but it is stored and will run. Do not send it again.
 *
 * <p>It is not an {@code IOException}, so that code which retries on those leaves it alone.
 */
public final class QueuedRequestException extends Exception {
    private static final long serialVersionUID = 1;

    private final String itemId;

    QueuedRequestException(String itemId) {
        super("the request was queued");
        this.itemId = itemId;
    }

    /** The receipt, for {@code getExecutionRequest}. */
    public String getItemId() {
        return itemId;
    }
}
