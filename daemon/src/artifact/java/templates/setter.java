
        public {{class}} {{field}}({{type}} value) {
            this.{{field}} = value;
            return this;
        }
