"""Shows records and findings to people and to tools. Never touches a run."""
