"""From a config to stored rows: its checks, its identity, its job and the runner."""
