"""Arguments in, one call, output. Commands import what they need when they run, so --help stays quick."""
