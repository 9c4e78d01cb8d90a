from crewline_common.service import run
from crewline_gates.app import Settings, wire

run("gates", "crewline_gates", Settings, wire)
