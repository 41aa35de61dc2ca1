"""One module for each framework whose tools Enactor adopts. `_frameworks.py` chooses."""
