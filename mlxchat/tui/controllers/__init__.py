"""Connect the session to the state that the widgets display."""
