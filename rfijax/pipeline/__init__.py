"""From a file to its mask: passes, blocks, the memory budget, threads and the cluster."""
