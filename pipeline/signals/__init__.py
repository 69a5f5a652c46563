"""What is counted, not trained: trend and co-visits."""
