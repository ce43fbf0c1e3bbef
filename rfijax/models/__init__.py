"""The networks, their input scaling and the saved-model format."""
