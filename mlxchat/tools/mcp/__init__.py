"""Model Context Protocol servers."""
