"""Each driver times one case on one store, in a fresh process, and prints its figures as JSON."""
