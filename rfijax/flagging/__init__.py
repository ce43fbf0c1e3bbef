"""From arrays and files to masks, by any method."""
