"""The whole vLLM engine under quantsan: checkpoints for it, its server, and faults to plant."""
