"""Arms a fault, so that the program stops on the guilty thread just before the access."""
