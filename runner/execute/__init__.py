"""The runner process: scheduling, workspaces, the claude process, limits and control."""
