"""Features: sliding windows in Redis or over a file, look-ups and derived values."""
