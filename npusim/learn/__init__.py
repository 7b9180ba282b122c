"""The course: thirteen lessons, how they are taught, and how their exercises are graded."""
