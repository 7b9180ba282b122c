"""What fails, and where: fault kinds, plan files, and the injector that fires them."""
