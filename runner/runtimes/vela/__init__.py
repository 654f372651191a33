"""`runtime: vela`: a compiler's estimates for an Ethos-U accelerator."""
