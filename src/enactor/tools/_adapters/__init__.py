"""One module for each framework whose tools Enactor adopts. `_frameworks.py` chooses.

Beside each, `*_private.py` holds all that Enactor uses of that framework's private names.
"""
