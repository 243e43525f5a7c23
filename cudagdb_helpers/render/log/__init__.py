"""Words what a log says besides its faults."""
