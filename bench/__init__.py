"""Times rfijax beside its peers. Run `python -m bench` from the checkout."""
