"""The survey of an interferometer's scan: measures of each baseline, their sums, and the network that reads them."""
