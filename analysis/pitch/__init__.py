"""The study of pitch: stimuli, readouts of f0, and their report."""
