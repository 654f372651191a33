"""Everything that outlives a job: watching, scheduling and publishing."""
