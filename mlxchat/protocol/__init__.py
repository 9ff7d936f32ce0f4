"""Wire formats: the messages of the daemon, and the OpenAI schema."""
