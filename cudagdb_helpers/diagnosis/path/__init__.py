"""Works out the path that a thread took to a stop, and the places on it to go back to."""
