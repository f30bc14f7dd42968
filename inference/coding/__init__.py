"""MAP codes: the starts, the two stages, and files of codes."""
