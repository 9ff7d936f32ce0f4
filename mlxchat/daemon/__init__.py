"""The resident process that runs the engine for every client of a user."""
