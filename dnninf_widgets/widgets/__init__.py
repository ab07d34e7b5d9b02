"""One widget a file, with its JavaScript and CSS beside it."""
