"""From a report, a warp's state and the source to the reason for a fault. Never touches gdb."""
