"""The numpy definition. Each function cites the clause of spec/ that it implements."""
