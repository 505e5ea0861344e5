"""Local models: download, convert, load."""
