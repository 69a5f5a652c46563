"""The data structures that every other folder shares: timelines, vocabularies, tables of rows and the catalogue."""
