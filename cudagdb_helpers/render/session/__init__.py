"""Words the product's own activity: runs, stops, steps and watching."""
