"""One module for each command, with its flags and its work. `_main` lists them."""
