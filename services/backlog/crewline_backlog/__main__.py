from crewline_backlog.app import Settings, wire
from crewline_common.service import run

run("backlog", "crewline_backlog", Settings, wire)
