"""The log of lists, what follows from them, and the experiments that compare them."""
