from crewline_common.service import run
from crewline_git.app import wire
from crewline_git.settings import Settings

run("git", "crewline_git", Settings, wire)
