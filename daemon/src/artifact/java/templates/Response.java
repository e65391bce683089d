import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.http.HttpResponse;
import java.nio.charset.Charset;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A service's reply. */
public final class Response {
    private static final Pattern CHARSET = Pattern.compile("charset=\"?([\\w.:-]+)");

    private final HttpResponse<byte[]> reply;

    Response(HttpResponse<byte[]> reply) {
        this.reply = reply;
    }

    public int status() {
        return reply.statusCode();
    }

    /** The first header of that name, or null. */
    public String header(String name) {
        return reply.headers().firstValue(name).orElse(null);
    }

    public byte[] bytes() {
        return reply.body().clone();
    }

    public String text() {
        Matcher label = CHARSET.matcher(contentType());
        boolean named = label.find() && Charset.isSupported(label.group(1));
        String text = new String(reply.body(), named ? Charset.forName(label.group(1)) : UTF_8);
        return text.startsWith("\ufeff") ? text.substring(1) : text;
    }

    /** JSON, or the fields of a SOAP response, as maps, lists and plain values. Null for any other body. */
    public Object data() throws IOException {
        if (reply.body().length == 0) {
            return null;
        }
        if (contentType().contains("json")) {
            return Json.read(text());
        }
        return contentType().contains("xml") ? Soap.read(text()) : null;
    }

    private String contentType() {
        return reply.headers().firstValue("Content-Type").orElse("").toLowerCase(Locale.ROOT);
    }

    /** A receipt always says where its item is, whatever its status and body. */
    private String queuedId() {
        String id = header("Raincheck-Item");
        return ("/_items/" + id).equals(header("Location")) ? id : null;
    }

    Response successful() throws ServiceException {
        if (status() / 100 != 2) {
            throw ServiceException.of(this);
        }
        return this;
    }

    Response result() throws ServiceException, QueuedRequestException {
        if (queuedId() != null) {
            throw new QueuedRequestException(queuedId());
        }
        return successful();
    }

    String receipt() throws IOException {
        String id = queuedId() != null ? queuedId() : successful().header("Raincheck-Item");
        if (id == null) {
            throw new IOException("the service answered " + status() + " with no receipt");
        }
        return id;
    }

    void accepted() throws ServiceException {
        if (queuedId() == null) {
            successful();
        }
    }
}
