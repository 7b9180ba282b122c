"""The async front end of the operators. Programs reach it as `npusim.ops`."""
