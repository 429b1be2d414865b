"""Validity, statistics and analyses, and one module per output format."""
