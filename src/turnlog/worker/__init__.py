"""`Worker`, which runs submitted prompts."""
