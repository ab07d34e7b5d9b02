"""Older tests to compare with. None is a safe default: each says what its null is, and when it fails."""
