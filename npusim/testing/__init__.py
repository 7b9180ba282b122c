"""The pytest plugin, `npusim.test`, and strategies for Hypothesis."""
