"""Providers and delegates that must compile a model before they can run it."""
