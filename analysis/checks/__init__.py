"""Comparison and diagnosis of models."""
