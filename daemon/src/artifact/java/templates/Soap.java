import java.io.IOException;
import java.io.StringReader;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import javax.xml.parsers.DocumentBuilder;
import javax.xml.parsers.DocumentBuilderFactory;
import javax.xml.parsers.ParserConfigurationException;
import org.w3c.dom.Element;
import org.w3c.dom.Node;
import org.xml.sax.InputSource;
import org.xml.sax.SAXException;
import org.xml.sax.helpers.DefaultHandler;

/** SOAP 1.1 envelopes, from and to data. */
final class Soap {
    private Soap() {}

    static String envelope(String namespace, String operation, Values.Data input) {
        StringBuilder xml = new StringBuilder("<s:Envelope xmlns:s=\"http://schemas.xmlsoap.org/soap/envelope/\"><s:Body>");
        xml.append('<').append(operation).append(" xmlns=\"").append(escape(namespace)).append("\">");
        input.toData().forEach((name, value) -> write(xml, name, value));
        return xml.append("</").append(operation).append("></s:Body></s:Envelope>").toString();
    }

    private static void write(StringBuilder xml, String name, Object value) {
        if (value instanceof List) {
            ((List<?>) value).forEach(item -> write(xml, name, item));
            return;
        }
        xml.append('<').append(name).append('>');
        if (value instanceof Values.Data) {
            ((Values.Data) value).toData().forEach((inner, item) -> write(xml, inner, item));
        } else {
            xml.append(escape(Values.text(value)));
        }
        xml.append("</").append(name).append('>');
    }

    private static String escape(String text) {
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\"", "&quot;").replace("\r", "&#13;");
    }

    /** The children of the body's first element or, if this is not an envelope, of the root. */
    static Object read(String xml) throws IOException {
        Element root = parse(xml);
        for (Element part : children(root)) {
            if (root.getLocalName().equals("Envelope") && part.getLocalName().equals("Body")) {
                return children(part).isEmpty() ? Map.of() : data(children(part).get(0));
            }
        }
        return data(root);
    }

    private static Element parse(String xml) throws IOException {
        try {
            DocumentBuilderFactory factory = DocumentBuilderFactory.newDefaultInstance();
            factory.setNamespaceAware(true);
            factory.setFeature("http://apache.org/xml/features/disallow-doctype-decl", true);
            DocumentBuilder builder = factory.newDocumentBuilder();
            // Without a handler, the parser also prints its errors.
            builder.setErrorHandler(new DefaultHandler());
            return builder.parse(new InputSource(new StringReader(xml))).getDocumentElement();
        } catch (ParserConfigurationException | SAXException cause) {
            throw new IOException("the reply is not valid XML", cause);
        }
    }

    private static Object data(Element element) {
        Map<String, List<Object>> named = children(element).stream().collect(
            Collectors.groupingBy(Element::getLocalName, LinkedHashMap::new, Collectors.mapping(Soap::data, Collectors.toList())));
        Map<String, Object> fields = new LinkedHashMap<>();
        named.forEach((name, values) -> fields.put(name, values.size() == 1 ? values.get(0) : values));
        return fields.isEmpty() ? element.getTextContent() : fields;
    }

    private static List<Element> children(Element parent) {
        List<Element> elements = new ArrayList<>();
        for (Node child = parent.getFirstChild(); child != null; child = child.getNextSibling()) {
            if (child instanceof Element) {
                elements.add((Element) child);
            }
        }
        return elements;
    }
}
