"""What is kept under DAISY_HOME: the database, blobs, mirrors and results."""
