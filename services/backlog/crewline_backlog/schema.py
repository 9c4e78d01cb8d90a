from crewline_common.tables import new_metadata

metadata = new_metadata()
