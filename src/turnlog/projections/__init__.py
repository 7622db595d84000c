"""Read models: pure folds over a log, and the registry that drives them. Nothing here does I/O."""
