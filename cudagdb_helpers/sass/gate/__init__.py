"""Puts a gate in front of an instruction (the site), so that only suspect warps ever reach it.

The instruction before the site becomes a branch to new code at the end of the section. That code runs a test in each
watched lane. A warp with a suspect lane goes back to the site. Every other warp runs a copy of the site and rejoins
after it. An ordinary breakpoint on the site is therefore hit only when it matters, and without a breakpoint both
paths do what the original did. Branches are decided by vote, so a warp never diverges in the gate.

module.py gates a cubin. trampoline.py emits all that every gate has, in registers that scratch.py borrows from the
kernel. address.py, oddity.py and counting.py are the tests.

healing.py and path_log.py use the same parts for patches that run with no debugger.
"""
