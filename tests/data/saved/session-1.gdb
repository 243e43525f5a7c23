# Replay: cudafault explain --script session-1.gdb report.log gpu.core
warp indices
warp print i, x[i]
print n
