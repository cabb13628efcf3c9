"""Playing finished policies: scores, comparisons and recordings."""
