"""Talk to a reasoning model in your terminal."""
