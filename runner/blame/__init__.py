"""What differs between two results of a benchmark, and which layer explains a change in time."""
