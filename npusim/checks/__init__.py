"""One file a check. Each is fed records and reports findings; none touches the runtime."""
