"""One trainer for every model, and the scores that judge them."""
