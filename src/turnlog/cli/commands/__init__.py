"""One module for each command, named for it, with a function `command`. A module is imported only when used."""
