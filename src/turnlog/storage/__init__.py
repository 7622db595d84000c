"""The stored format, written once in portable SQL, and the databases that hold it."""
