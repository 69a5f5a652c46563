"""Finding the few hundred eligible candidates that are worth ranking."""
