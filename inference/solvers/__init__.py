"""Optimisers. Arrays go in and an optimum comes out; none knows a model or a file."""
