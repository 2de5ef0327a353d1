"""The operators that transformers add."""
