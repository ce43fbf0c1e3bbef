"""Every way of finding interference, behind one interface, and the tiles and batches that feed them."""
