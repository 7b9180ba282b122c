"""The course: twelve lessons, how they are taught, and how their exercises are graded."""
