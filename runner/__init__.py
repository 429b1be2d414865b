"""Runs a matrix of trials, records it and reports on it. Nothing here draws."""
