"""Reading a table file in chunks: one module parses each format, and `layout` locates the table."""
