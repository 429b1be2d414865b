"""repos.yaml → validated matrix → ordered trials."""
