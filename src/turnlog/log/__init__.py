"""The log and everything that is a pure function of it. Nothing here does I/O."""
