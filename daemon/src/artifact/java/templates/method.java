
    /** Calls {{endpoint}}. {{promise}}. */
    public {{returns}} {{method}}({{parameters}}) throws IOException{{throws}} {
        {{statement}};
    }
