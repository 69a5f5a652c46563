"""What a version holds, and how it is stored."""
