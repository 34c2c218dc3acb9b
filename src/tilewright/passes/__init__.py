"""The compiler's passes, one a file. `order` lists them."""
