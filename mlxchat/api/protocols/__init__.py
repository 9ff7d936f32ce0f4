"""One pair of modules for each protocol: its request, and its response."""
