from crewline_common.service import run
from crewline_execution.app import Settings, wire

run("execution", "crewline_execution", Settings, wire)
