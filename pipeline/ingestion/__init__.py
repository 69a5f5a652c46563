"""The way in: the parser, ingest, windows, and the loader of the catalogue."""
