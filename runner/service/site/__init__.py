"""The static site: building it from the store, and deploying it."""
