"""A fit: its corpus, phases and checkpoints."""
