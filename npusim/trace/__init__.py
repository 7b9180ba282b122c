"""What a run leaves behind: records, findings, and their form in a log."""
