"""The models that can be called: where each is, what it costs, and the HTTP that reaches it."""
