"""Where a repository really lives: on this service's disk, or on a forge. One contract for all."""
