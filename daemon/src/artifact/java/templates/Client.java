import java.io.IOException;

/**
 * The services of the package {{name}}. It is immutable, and safe to share between threads.
 *
 * <p>Written by {@code raincheckd export java}; export it again rather than editing it.
 */
public final class {{class}} {
    private final Connection connection;

    /** Calls the address that the client was exported for. */
    public {{class}}() {
        this({{origin}});
    }

    /** Calls the daemon at this address, such as {@code https://services.example.com}. */
    public {{class}}(String url) {
        this(new Connection(url));
    }

    public {{class}}(Connection connection) {
        this.connection = connection;
    }

    /** A client that also sends this header, such as {@code Idempotency-Key}. */
    public {{class}} withHeader(String name, String value) {
        return new {{class}}(connection.withHeader(name, value));
    }
{{methods}}
    /** What has become of a queued request. */
    public ExecutionRequest getExecutionRequest(String itemId) throws IOException {
        Response response = connection.rest("GET", "/_items/" + Connection.segment(itemId), null);
        return new ExecutionRequest(response.successful().data());
    }
{{classes}}}
