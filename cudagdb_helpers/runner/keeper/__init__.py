"""Takes a launch out of a running job, in a process of its own: the keeper."""
