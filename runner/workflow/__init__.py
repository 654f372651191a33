"""Reading `.daisy/*.yml` and matching events against its triggers."""
