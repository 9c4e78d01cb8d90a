from crewline_common.service import run
from crewline_llm.app import Settings, wire

run("llm-gateway", "crewline_llm", Settings, wire)
