"""The request, recommend, and the live version with the newest events."""
