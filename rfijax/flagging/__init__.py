"""From an array and its context to a mask: missing samples, static ranges and what is kept."""
