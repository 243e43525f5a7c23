"""Works out why a job makes no progress."""
