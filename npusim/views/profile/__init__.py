"""A run's profile for people and for tools: in the terminal, as JSON and as CSV."""
