"""Pull requests, and the merges that end them."""
