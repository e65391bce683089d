import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InterruptedIOException;
import java.net.CookieManager;
import java.net.URI;
import java.net.URLEncoder;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.Arrays;
import java.util.Base64;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;

/** Where the daemon is, and what goes with every request. Each {@code with} method gives a changed copy. */
public final class Connection {
    private final String url;
    private final HttpClient http;
    private final Map<String, String> headers = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
    private final String query;
    private final Duration timeout;

    /** It keeps cookies, so with a stateful package it and its copies are one session. */
    public Connection(String url) {
        this(url, HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).cookieHandler(new CookieManager()).build());
    }

    /** With an HTTP client of your own, for a proxy, a trust store or a client certificate. */
    public Connection(String url, HttpClient http) {
        this(url.replaceAll("/+$", ""), http, Map.of(), "", Duration.ofMinutes(2));
    }

    private Connection(String url, HttpClient http, Map<String, String> headers, String query, Duration timeout) {
        this.url = url;
        this.http = http;
        this.headers.putAll(headers);
        this.query = query;
        this.timeout = timeout;
    }

    public Connection withHeader(String name, String value) {
        Connection copy = withTimeout(timeout);
        copy.headers.put(name, value);
        return copy;
    }

    public Connection withBasicAuth(String user, String password) {
        byte[] pair = (user + ":" + password).getBytes(UTF_8);
        return withHeader("Authorization", "Basic " + Base64.getEncoder().encodeToString(pair));
    }

    public Connection withBearerToken(String token) {
        return withHeader("Authorization", "Bearer " + token);
    }

    public Connection withQuery(String name, String value) {
        String pair = (query.isEmpty() ? "?" : "&") + encode(name) + "=" + encode(value);
        return new Connection(url, http, headers, query + pair, timeout);
    }

    /** How long to wait for a reply; two minutes by default. */
    public Connection withTimeout(Duration timeout) {
        return new Connection(url, http, headers, query, timeout);
    }

    /** A byte array is sent as it is, and any other body as JSON. */
    Response rest(String method, String path, Object body) throws IOException {
        if (body == null) {
            return send(method, path, Map.of(), new byte[0]);
        }
        if (body instanceof byte[]) {
            return send(method, path, Map.of("Content-Type", "application/octet-stream"), (byte[]) body);
        }
        return send(method, path, Map.of("Content-Type", "application/json"), Json.write(body).getBytes(UTF_8));
    }

    Response soap(String path, String action, String envelope) throws IOException {
        Map<String, String> labels = Map.of("Content-Type", "text/xml; charset=utf-8", "SOAPAction", '"' + action + '"');
        return send("POST", path, labels, envelope.getBytes(UTF_8));
    }

    private Response send(String method, String path, Map<String, String> labels, byte[] body) throws IOException {
        HttpRequest.Builder request = HttpRequest.newBuilder(URI.create(url + path + query)).timeout(timeout);
        request.method(method, HttpRequest.BodyPublishers.ofByteArray(body));
        labels.forEach(request::setHeader);
        headers.forEach(request::setHeader);
        try {
            return new Response(http.send(request.build(), HttpResponse.BodyHandlers.ofByteArray()));
        } catch (InterruptedException cause) {
            Thread.currentThread().interrupt();
            throw new InterruptedIOException("interrupted while calling " + path);
        }
    }

    static String segment(String value) {
        if (value.isEmpty()) {
            throw new IllegalArgumentException("a path parameter must not be empty");
        }
        return encode(value);
    }

    static String segments(String path) {
        return Arrays.stream(path.split("/", -1)).map(Connection::encode).collect(Collectors.joining("/"));
    }

    private static String encode(String text) {
        return URLEncoder.encode(text, UTF_8).replace("+", "%20");
    }
}
