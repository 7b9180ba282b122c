"""The async front end: thin handles on the runtime, which hold no rule of their own."""
