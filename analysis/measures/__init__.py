"""Numbers about a model or a code."""
