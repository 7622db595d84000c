"""The store and its sessions: ownership, write-behind, turns, and the cache's policy."""
