"""From candidates to lists: feature groups, the blend, diversity and reasons."""
