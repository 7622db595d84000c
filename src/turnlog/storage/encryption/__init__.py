"""Encryption at rest. docs/encryption.md says what it protects, and docs/storage-format.md how the bytes look."""
