"""YAML that people type: read with positions, checked against a JSON schema."""
