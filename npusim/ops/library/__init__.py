"""The built-in operators, a family a file."""
