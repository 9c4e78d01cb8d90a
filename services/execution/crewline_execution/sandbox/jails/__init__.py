"""The boundary around a process, and the processes themselves."""
