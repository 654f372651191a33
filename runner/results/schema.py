"""Prints the JSON schema of a stored job result (`make schemas`)."""

import json

import msgspec

from runner.results.run import JobResult


def result_schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | msgspec.json.schema(JobResult), indent=2)


if __name__ == "__main__":
    print(result_schema())
