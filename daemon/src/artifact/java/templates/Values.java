import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Collectors;
import javax.xml.datatype.DatatypeFactory;
import javax.xml.datatype.XMLGregorianCalendar;

/** Between typed fields and the maps, lists and texts that XML and JSON are read into. */
final class Values {
    /** A service's input or output. */
    public interface Data extends java.io.Serializable {
        Map<String, Object> toData();
    }

    private Values() {}

    /** Reads a list. XML has none where an element comes once, or not at all. */
    static final class ListOf<T> implements Function<Object, List<T>> {
        private final Function<Object, T> item;

        private ListOf(Function<Object, T> item) {
            this.item = item;
        }

        @Override
        public List<T> apply(Object value) {
            List<?> values = value == null ? List.of() : value instanceof List ? (List<?>) value : List.of(value);
            return values.stream().map(item).collect(Collectors.toList());
        }
    }

    static <T> Function<Object, List<T>> listOf(Function<Object, T> item) {
        return new ListOf<>(item);
    }

    static <T> T field(Object data, String name, Function<Object, T> reader) {
        Object value = data instanceof Map ? ((Map<?, ?>) data).get(name) : null;
        return value != null || reader instanceof ListOf ? reader.apply(value) : null;
    }

    static String text(Object value) {
        if (value instanceof byte[]) {
            return Base64.getEncoder().encodeToString((byte[]) value);
        }
        return value instanceof BigDecimal ? ((BigDecimal) value).toPlainString() : value.toString();
    }

    static Object anything(Object value) {
        return value;
    }

    static String string(Object value) {
        return value.toString();
    }

    static Integer integer(Object value) {
        return bigInteger(value).intValueExact();
    }

    static Long longInteger(Object value) {
        return bigInteger(value).longValueExact();
    }

    static BigInteger bigInteger(Object value) {
        return decimal(value).toBigIntegerExact();
    }

    static BigDecimal decimal(Object value) {
        return new BigDecimal(value.toString().trim());
    }

    static Double floating(Object value) {
        return Double.valueOf(value.toString().replace("INF", "Infinity"));
    }

    static Boolean bool(Object value) {
        return List.of("true", "1").contains(value.toString().trim());
    }

    static byte[] bytes(Object value) {
        return Base64.getMimeDecoder().decode(value.toString());
    }

    static XMLGregorianCalendar calendar(Object value) {
        return DatatypeFactory.newDefaultInstance().newXMLGregorianCalendar(value.toString().trim());
    }
}
