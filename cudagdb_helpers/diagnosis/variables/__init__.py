"""Works out the value of a source expression in one lane of a stopped warp."""
