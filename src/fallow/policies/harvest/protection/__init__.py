"""How `auto` keeps the file server's load at its reference."""
