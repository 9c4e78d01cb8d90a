"""The metadata on which each feature declares its tables."""

from crewline_common.tables import new_metadata

metadata = new_metadata()
