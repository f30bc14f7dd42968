"""Drawings of those numbers."""
