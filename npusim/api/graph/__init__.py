"""The async front end of the graph passes. Programs reach it as `npusim.graph`."""
