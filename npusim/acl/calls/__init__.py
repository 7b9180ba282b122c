"""What each C function does, a family a file. They hold no rule: that is the runtime's."""
