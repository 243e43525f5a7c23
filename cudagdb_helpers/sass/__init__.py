"""GPU machine code: cubins, instructions, value recovery and the gate. Needs no debugger."""
