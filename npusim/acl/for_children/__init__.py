"""The folder that a child process finds `acl` in."""
