"""`kind: fleet`: whole jobs, done by workers on other machines.

Temporal decides which worker, and tries another when one falls silent. All else goes over the service's HTTP API.
"""
