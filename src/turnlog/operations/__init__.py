"""Looking after a store: checking, copying, exporting, pruning and measuring it."""
