"""Whole engines under quantsan: their checkpoints and servers, traffic, and faults to plant."""
