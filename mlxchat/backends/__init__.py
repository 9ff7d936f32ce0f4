"""Sources of replies: the local daemon, or a remote server."""
