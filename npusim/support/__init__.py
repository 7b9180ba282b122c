"""Reading what users give us and writing what they ask for. Knows nothing of the emulator."""
