"""Commands for developers. They do not ship in the wheel."""
