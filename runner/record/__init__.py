"""The run folder, written and read; other harnesses' logs, read."""
