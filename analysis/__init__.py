"""Measures, plots of those measures, studies and reports."""
