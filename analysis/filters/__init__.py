"""The study of efficient linear codes."""
