"""Arms a fault, so that the program stops on the faulting thread just before the access."""
