"""A module for each screen, with the forms that it sends."""
