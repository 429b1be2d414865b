"""Widgets draw state and never own it."""
