"""Everything that outlives a job: watching, running, notifying and publishing."""
