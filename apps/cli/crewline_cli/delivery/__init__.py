"""What the commands that start, follow and decide a delivery share."""
