"""Experience as columns: the chunks that collectors emit, the table that holds them, and batches from it."""
