"""The metered call: hold its worst case, make it, write what it cost."""
