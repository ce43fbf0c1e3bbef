"""The default flagger: robust statistics of a waterfall, and the small network that reads them."""
