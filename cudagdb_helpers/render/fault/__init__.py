"""Words one finding about a bad access, an assert or a crash."""
