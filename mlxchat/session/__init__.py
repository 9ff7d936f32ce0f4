"""One open chat, with its backend, store and tools."""
