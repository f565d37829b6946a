"""JSON, tables, text and XML as columns. A parser knows a syntax, and no annotation format."""
