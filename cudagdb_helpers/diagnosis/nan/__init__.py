"""Says which launch, instruction or unwritten element a NaN comes from."""
