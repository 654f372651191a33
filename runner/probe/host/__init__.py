"""What is done on a partition's machine, outside any sandbox.

On the runner's own machine these functions are called directly, and on a board by the agent, so their arguments and
results are what JSON can hold. They need only the standard library of Python 3.10.
"""
