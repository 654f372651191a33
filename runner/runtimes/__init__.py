"""The runtimes that run models, one folder each. `registry.py` lists them."""
