import java.io.IOException;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** JSON, which the JDK lacks. A whole number reads as a Long if it fits, and any other as a BigDecimal. */
final class Json {
    private static final int MAX_DEPTH = 256;
    private static final Pattern WORD = Pattern.compile("true|false|null|-?\\d+(\\.\\d+)?([eE][+-]?\\d+)?");

    private final String text;
    private int at;

    private Json(String text) {
        this.text = text;
    }

    static String write(Object value) {
        if (value instanceof Values.Data) {
            return write(((Values.Data) value).toData());
        }
        if (value instanceof Map) {
            return ((Map<?, ?>) value).entrySet().stream()
                .map(field -> quote(field.getKey().toString()) + ":" + write(field.getValue()))
                .collect(Collectors.joining(",", "{", "}"));
        }
        if (value instanceof Object[]) {
            return write(Arrays.asList((Object[]) value));
        }
        if (value instanceof Collection) {
            return ((Collection<?>) value).stream().map(Json::write).collect(Collectors.joining(",", "[", "]"));
        }
        boolean bare = value == null || value instanceof Number || value instanceof Boolean;
        return bare ? String.valueOf(value) : quote(Values.text(value));
    }

    private static String quote(String text) {
        StringBuilder out = new StringBuilder("\"");
        for (char c : text.toCharArray()) {
            out.append(c < ' ' || c == '"' || c == '\\' ? String.format("\\u%04x", (int) c) : c);
        }
        return out.append('"').toString();
    }

    static Object read(String text) throws IOException {
        Json reader = new Json(text);
        try {
            Object value = reader.value(0);
            require(text.substring(reader.at).isBlank());
            return value;
        } catch (IndexOutOfBoundsException | IllegalArgumentException cause) {
            throw new IOException("the reply is not valid JSON at character " + reader.at, cause);
        }
    }

    private Object value(int depth) {
        require(depth < MAX_DEPTH);
        if (take('{')) {
            Map<String, Object> fields = new LinkedHashMap<>();
            while (!take('}')) {
                require((fields.isEmpty() || take(',')) && take('"'));
                String name = string();
                require(take(':'));
                fields.put(name, value(depth + 1));
            }
            return fields;
        }
        if (take('[')) {
            List<Object> values = new ArrayList<>();
            while (!take(']')) {
                require(values.isEmpty() || take(','));
                values.add(value(depth + 1));
            }
            return values;
        }
        return take('"') ? string() : word();
    }

    private Object word() {
        Matcher word = WORD.matcher(text).region(at, text.length());
        require(word.lookingAt());
        at = word.end();
        if (Character.isLetter(word.group().charAt(0))) {
            return word.group().equals("null") ? null : Boolean.valueOf(word.group());
        }
        if (word.group(1) == null && word.group(2) == null && new BigInteger(word.group()).bitLength() < Long.SIZE) {
            return Long.valueOf(word.group());
        }
        return new BigDecimal(word.group());
    }

    private String string() {
        StringBuilder out = new StringBuilder();
        for (char c = text.charAt(at++); c != '"'; c = text.charAt(at++)) {
            if (c != '\\') {
                out.append(c);
            } else if (text.charAt(at++) == 'u') {
                out.append((char) Integer.parseInt(text.substring(at, at + 4), 16));
                at += 4;
            } else {
                out.append("\"\\/\b\f\n\r\t".charAt("\"\\/bfnrt".indexOf(text.charAt(at - 1))));
            }
        }
        return out.toString();
    }

    private boolean take(char wanted) {
        while (Character.isWhitespace(text.charAt(at))) {
            at++;
        }
        boolean found = text.charAt(at) == wanted;
        at += found ? 1 : 0;
        return found;
    }

    private static void require(boolean holds) {
        if (!holds) {
            throw new IllegalArgumentException();
        }
    }
}
