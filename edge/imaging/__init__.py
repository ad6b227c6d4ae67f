"""Photo files and their pixels: discovery, decoding, timestamps, fingerprints, quality checks and rendering."""
