"""The numeric problem: the model matrix, its moments, and the loss, penalties and constraints."""
