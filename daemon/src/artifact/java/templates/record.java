
    /** A field that is null is left out. */
    public static final class {{class}} implements Values.Data {
        private static final long serialVersionUID = 1;
{{fields}}
{{setters}}
        @Override
        public java.util.Map<String, Object> toData() {
            java.util.Map<String, Object> data = new java.util.LinkedHashMap<>();{{writes}}
            data.values().removeIf(java.util.Objects::isNull);
            return data;
        }

        static {{class}} fromData(Object data) {
            {{class}} made = new {{class}}();{{reads}}
            return made;
        }

        @Override
        public String toString() {
            return Json.write(this);
        }
    }
