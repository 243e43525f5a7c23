"""Works out why a fault happened, from its logs, its journal, a warp's state and the source. It never uses gdb."""
