"""The stand-in agent and the scripted Messages API."""
