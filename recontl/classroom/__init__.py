"""Assignments and their grading, kept apart from the package's core."""
