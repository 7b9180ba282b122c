"""Would the tests notice a broken rule or check? `make mutants` asks, outside CI."""
