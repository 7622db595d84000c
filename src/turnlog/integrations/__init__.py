"""Drop-in stores for agent frameworks. Each is built on the public API alone, and needs its own extra."""
