"""The HTTP side of `daisy serve`."""
