"""What fails a check. Rules and results go in, and a decision with its reasons comes out; nothing here does I/O."""
