"""Windows, ranks and fusion: array operations that the models, the classical methods and the simulators share."""
