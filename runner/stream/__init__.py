"""Claude's lines → typed events → the state of one attempt. No I/O."""
